//! `vmprof annotate`.

use anyhow::Result;
use profile::{Annotation, Frames, Lack, ScriptAnnotation};

use super::input::{Choice, Input};
use super::output::{terminal_style, to_stdout, warn};
use super::source::{MAX_SOURCE_BYTES, find_source, source_text};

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
    let symfs = folders.clone();
    let mut choice = Choice::try_from(args.input.choice)?;
    choice.names.asks_for = Some(Lack::Lines);
    let mut recording = choice.load(&args.input.input)?;
    let source = |path: &str| (!args.no_source).then(|| find_source(path, &symfs))?;
    let frames = choice.frames.unwrap_or(Frames::Mixed);
    if frames != Frames::Native && recording.means_script(&args.symbol) {
        recording.keep_frames(frames);
        let annotation = ScriptAnnotation::new(&recording, &args.symbol)?;
        return to_stdout(|out| annotation.write_text(out, terminal_style(), args.full, source));
    }
    // An instruction's samples are those that stopped at it, so no native frame may be hidden.
    recording.keep_frames(Frames::Native);
    let annotation = Annotation::new(&recording, &args.symbol)?;
    let from_server = |path: &str| {
        let fetch = || {
            choice
                .names
                .source(annotation.build_id(), path, MAX_SOURCE_BYTES)
        };
        (!args.no_source).then(fetch)?.as_deref().map(source_text)
    };
    let source = |path: &str| source(path).or_else(|| from_server(path));
    to_stdout(|out| annotation.write_text(out, terminal_style(), args.full, source))
}
