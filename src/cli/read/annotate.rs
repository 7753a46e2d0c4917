//! `vmprof annotate`.

use anyhow::Result;
use profile::{Annotation, Frames, Lack, ScriptAnnotation};

use super::input::Input;
use super::output::{terminal_style, warn};
use super::pager::PagerArgs;
use super::source::find_or_fetch_source;

#[derive(clap::Args, Debug)]
pub struct AnnotateArgs {
    /// A function's name, a part that only it has, MODULE+0xSTART, or for a script 'NAME (FILE)'
    symbol: String,
    /// Show all of a long function, not only the parts near samples
    #[arg(long)]
    full: bool,
    /// Show only file names and line numbers, and read no source file
    #[arg(long)]
    no_source: bool,
    /// Accepted for perf's sake
    #[arg(long = "stdio", alias = "stdio2", hide = true)]
    _stdio: bool,
    #[command(flatten)]
    pager: PagerArgs,
    #[command(flatten)]
    input: Input,
}

pub fn annotate(mut args: AnnotateArgs) -> Result<()> {
    // Scripts may list places for sources that only some machines have.
    let folders = &mut args.input.choice.symfs.folders;
    for missing in folders.extract_if(.., |folder| !folder.is_dir()) {
        warn(format_args!(
            "--symfs {}: no such folder",
            missing.display()
        ));
    }
    let (path, mut choice) = args.input.resolve()?;
    choice.names.asks_for = Some(Lack::Lines);
    let mut recording = choice.load(&path)?;
    let source = |path: &str, build_id: &[u8]| {
        (!args.no_source).then(|| find_or_fetch_source(path, build_id, &choice.names))?
    };
    let frames = choice.frames.unwrap_or(Frames::Mixed);
    if frames != Frames::Native && recording.means_script(&args.symbol) {
        recording.keep_frames(frames);
        let annotation = ScriptAnnotation::new(&recording, &args.symbol)?;
        let source = |path: &str| source(path, &[]);
        return (args.pager)
            .show(|out| annotation.write_text(out, terminal_style(), args.full, source));
    }
    // An instruction's samples are those that stopped at it, so no native frame may be hidden.
    recording.keep_frames(Frames::Native);
    let annotation = Annotation::new(&recording, &args.symbol)?;
    let source = |path: &str| source(path, annotation.build_id());
    (args.pager).show(|out| annotation.write_text(out, terminal_style(), args.full, source))
}
