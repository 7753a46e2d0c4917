//! The languages whose own frames a recording can hold.

/// A language whose functions appear in stacks beside native ones.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Language {
    Python,
    Java,
    JavaScript,
    Ruby,
}

impl Language {
    /// As a recording and JSON spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Java => "java",
            Self::JavaScript => "javascript",
            Self::Ruby => "ruby",
        }
    }
}
