//! Opens recordings, and warns of what is wrong with them.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use profile::{Frames, Lack, Recording, Selectors};

use super::output::warn;
use super::selectors::SelectorArgs;
use crate::cli::names::NameSources;

/// One recording, and which part of it to look at.
#[derive(clap::Args, Debug)]
pub struct Input {
    /// The recording; - is standard input [default: vmprof.data]
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
    input: Option<PathBuf>,
    #[command(flatten)]
    pub choice: ChoiceArgs,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum FramesName {
    /// A script's functions in place of its interpreter's insides
    Mixed,
    /// Every frame
    All,
    /// No script's frames
    Native,
}

#[derive(clap::Args, Debug)]
pub struct ChoiceArgs {
    /// Which frames to show of Python, Java, JavaScript and Ruby programs [default: all for JSON,
    /// jsonl and budgets, else mixed]
    #[arg(long, ignore_case = true)]
    frames: Option<FramesName>,
    /// Count inlined code as part of the function that it was inlined into
    #[arg(long)]
    no_inline: bool,
    #[command(flatten)]
    pub symfs: SymfsArgs,
    #[command(flatten)]
    selectors: SelectorArgs,
}

#[derive(clap::Args, Debug)]
pub struct SymfsArgs {
    /// Look here for binaries and debug files by build id, and for sources; repeatable
    #[arg(long = "symfs", value_name = "DIR")]
    pub folders: Vec<PathBuf>,
}

pub struct Choice {
    /// Loading leaves this to the command, which knows its default.
    pub frames: Option<Frames>,
    pub no_inline: bool,
    pub selectors: Selectors,
    pub names: NameSources,
}

impl ChoiceArgs {
    pub fn frames(&self) -> Option<Frames> {
        self.frames.map(|name| match name {
            FramesName::Mixed => Frames::Mixed,
            FramesName::All => Frames::All,
            FramesName::Native => Frames::Native,
        })
    }
}

impl TryFrom<ChoiceArgs> for Choice {
    type Error = anyhow::Error;

    fn try_from(args: ChoiceArgs) -> Result<Self> {
        Ok(Self {
            frames: args.frames(),
            no_inline: args.no_inline,
            selectors: args.selectors.into(),
            ..Self::of_all(&args.symfs.folders)?
        })
    }
}

/// Programs that read vmprof's output keep every frame, and people are spared an interpreter's.
pub fn default_frames(is_json: bool) -> Frames {
    if is_json { Frames::All } else { Frames::Mixed }
}

impl Input {
    pub fn path(&self) -> PathBuf {
        let given = self.file.clone().or(self.input.clone());
        given.unwrap_or_else(|| "vmprof.data".into())
    }

    pub fn resolve(self) -> Result<(PathBuf, Choice)> {
        Ok((self.path(), self.choice.try_into()?))
    }

    /// `focus` is a function that the user named. It is not hidden by default, nor in silence.
    pub fn load(self, default: Frames, focus: Option<&str>) -> Result<Recording> {
        let (path, choice) = self.resolve()?;
        let mut recording = choice.load(&path)?;
        let frames = choice.frames.unwrap_or(default);
        if let Some(name) = focus.filter(|name| recording.would_hide(frames, name)) {
            if choice.frames.is_none() {
                return Ok(recording);
            }
            warn(format_args!(
                "--frames hides {name:?}; `--frames all` shows it"
            ));
        }
        recording.keep_frames(frames);
        Ok(recording)
    }
}

impl Choice {
    /// All of a recording, as the commands read it with no options.
    pub fn of_all(symfs: &[PathBuf]) -> Result<Self> {
        Ok(Self {
            frames: None,
            no_inline: false,
            selectors: Selectors::default(),
            names: NameSources::new(symfs, Lack::Names)?,
        })
    }

    /// Those that every selected sample lies in. A region's count says nothing of other samples.
    pub fn regions(&self) -> &[String] {
        match self.selectors.invert || self.selectors.any {
            true => &[],
            false => &self.selectors.regions,
        }
    }

    /// A folder stands for the `.data` files in it.
    pub fn load_all(&self, paths: &[PathBuf]) -> Result<Vec<Recording>> {
        let mut files = Vec::new();
        for path in paths {
            match path.is_dir() {
                true => files.extend(recordings_in(path)?),
                false => files.push(path.clone()),
            }
        }
        files.iter().map(|file| self.load(file)).collect()
    }

    pub fn load(&self, path: &Path) -> Result<Recording> {
        let (input, name) = (open(path)?, path.display());
        let mut recording = Recording::read_and_name(input, |lack| self.names.roots_for(lack))
            .with_context(|| format!("cannot read {name}"))?;
        warn_unless_whole(&recording, path);
        self.narrow(&mut recording, path);
        Ok(recording)
    }

    pub fn narrow(&self, recording: &mut Recording, path: &Path) {
        let name = path.display();
        let had_samples = recording.sample_count() > 0;
        let unmatched = recording.select(&self.selectors);
        for value in &unmatched {
            warn(format_args!("{name}: {value}"));
        }
        if had_samples && recording.sample_count() == 0 && unmatched.is_empty() {
            warn(format_args!(
                "{name}: the selectors together leave no sample"
            ));
        }
        if self.no_inline {
            recording.drop_inlined_calls();
        }
    }
}

pub fn warn_unless_whole(recording: &Recording, path: &Path) {
    let name = path.display();
    if let Some(damage) = recording.damage() {
        warn(format_args!(
            "{name} is {damage}; only what comes before that is used"
        ));
    } else if !recording.is_finished() {
        warn(format_args!(
            "{name} is unfinished: its run was cut short, or is still going"
        ));
    }
}

fn recordings_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = || -> io::Result<Vec<_>> { folder.read_dir()?.map(|it| Ok(it?.path())).collect() };
    let mut files = listed().with_context(|| format!("cannot list {}", folder.display()))?;
    files.retain(|it| {
        it.extension()
            .is_some_and(|it| it.eq_ignore_ascii_case("data"))
    });
    files.sort();
    ensure!(
        !files.is_empty(),
        "{} has no recording; name each NAME.data",
        folder.display()
    );
    Ok(files)
}

pub fn open(path: &Path) -> Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin().lock()));
    }
    match File::open(path) {
        Ok(file) => Ok(Box::new(BufReader::with_capacity(1 << 16, file))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => bail!(
            "{} does not exist; name another recording, or make one with `vmprof record -- COMMAND`",
            path.display()
        ),
        Err(error) => Err(error).with_context(|| format!("cannot open {}", path.display())),
    }
}
