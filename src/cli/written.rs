//! What follows the writing of a recording.

use std::fs::{self, File, Metadata};
use std::io::BufReader;
use std::path::Path;

use indicatif::HumanBytes;
use profile::Tally;
use profile::text::command_line;

use super::read::ask_servers;
use crate::messages::say;

pub fn add_late_names(path: &Path) {
    if let Err(error) = ask_servers(path) {
        say(&format!(
            "warning: the recording has no names from debuginfod: {error:#}"
        ));
    }
}

fn quoted(path: &Path) -> String {
    command_line(&[path.display().to_string()])
}

/// `name` is what the file is called in the end. A pipe or a device cannot be read back.
pub fn say_what_is_in(path: &Path, name: &Path) -> Option<Tally> {
    let size = fs::metadata(path).ok().filter(Metadata::is_file)?.len();
    let tally = Tally::read(BufReader::new(File::open(path).ok()?)).ok()?;
    say(&format!(
        "wrote {} ({}); samples: {tally}",
        quoted(name),
        HumanBytes(size)
    ));
    Some(tally)
}

/// Says what was written and what to type next, and returns whether it has samples.
pub fn summarize(path: &Path, failed: bool, will_be_shown: bool, advice_for_none: &str) -> bool {
    let Some(tally) = say_what_is_in(path, path) else {
        return false;
    };
    let input = if path == Path::new("vmprof.data") {
        String::new()
    } else {
        format!(" -i {}", quoted(path))
    };
    if tally.written > 0 && !will_be_shown {
        say(&format!("next: vmprof report{input}"));
    } else if tally.written == 0 && !failed {
        say(advice_for_none);
    }
    tally.written > 0
}
