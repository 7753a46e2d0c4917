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
    pub(crate) fn named(name: &str) -> Option<Self> {
        [Self::Python, Self::Java, Self::JavaScript, Self::Ruby]
            .into_iter()
            .find(|language| language.name() == name)
    }

    /// As a sentence spells it.
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Python => "Python",
            Self::Java => "Java",
            Self::JavaScript => "JavaScript",
            Self::Ruby => "Ruby",
        }
    }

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
