//! `vmprof annotate`.

use std::path::PathBuf;

use anyhow::Result;
use profile::{Annotation, Frames, ScriptAnnotation};

use super::input::{Choice, Input};
use super::output::{terminal_style, to_stdout};
use super::source::find_source;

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
    /// Look for source files under this folder first; repeatable
    #[arg(long, value_name = "DIR")]
    symfs: Vec<PathBuf>,
    #[command(flatten)]
    input: Input,
}

pub fn annotate(args: AnnotateArgs) -> Result<()> {
    let choice = Choice::from(args.input.choice);
    let mut recording = choice.load(&args.input.input)?;
    let source = |path: &str| (!args.no_source).then(|| find_source(path, &args.symfs))?;
    let frames = choice.frames.unwrap_or(Frames::Mixed);
    if frames != Frames::Native && recording.means_script(&args.symbol) {
        recording.keep_frames(frames);
        let annotation = ScriptAnnotation::new(&recording, &args.symbol)?;
        return to_stdout(|out| annotation.write_text(out, terminal_style(), args.full, source));
    }
    // An instruction's samples are those that stopped at it, so no native frame may be hidden.
    recording.keep_frames(Frames::Native);
    let annotation = Annotation::new(&recording, &args.symbol)?;
    to_stdout(|out| annotation.write_text(out, terminal_style(), args.full, source))
}
