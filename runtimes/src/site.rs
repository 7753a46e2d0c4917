//! What a walk gives: frames of scripts, and the places in the source that they stand for.

use serde::{Deserialize, Serialize};

use crate::fingerprint::Fingerprint;

/// A name or a path is cut at this many bytes.
pub(crate) const MAX_TEXT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Language {
    Python,
    Java,
    JavaScript,
    Ruby,
}

/// A line of a function. The process chose all of its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub language: Language,
    /// Qualified as the language does it, with no signature.
    pub function: String,
    pub file: String,
    pub line: Option<u32>,
}

/// A hash of all of a [`Site`], so that it means the same in every process and to every walker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SiteKey(pub u64);

impl Site {
    /// The name and the file of frames that are there, but could not be read.
    pub const UNREADABLE: &str = "[unreadable]";

    pub(crate) fn unreadable(language: Language) -> Self {
        Self {
            language,
            function: Self::UNREADABLE.into(),
            file: Self::UNREADABLE.into(),
            line: None,
        }
    }

    pub(crate) fn cut(&mut self) {
        for text in [&mut self.function, &mut self.file] {
            while text.len() > MAX_TEXT {
                text.pop();
            }
        }
    }

    pub(crate) fn key(&self) -> SiteKey {
        let hash = Fingerprint::of(self.language as u64)
            .and(self.line.map_or(u64::MAX, u64::from))
            .and_bytes(self.function.as_bytes())
            .and_bytes(self.file.as_bytes());
        SiteKey(hash.value())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScriptFrame {
    /// The index of the native frame that executes it. It is past the last if the walk did not get there.
    pub host: usize,
    pub site: SiteKey,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    Function,
    /// The compiler has inlined it into the next frame.
    Inlined,
    /// No function of the script: the site's `function` names the host, which the runtime generated.
    Stub,
}
