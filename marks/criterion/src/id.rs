//! A benchmark's id. Criterion's own does not let its parts be read.

use std::fmt::Display;

/// Stands in for [`criterion::BenchmarkId`].
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct BenchmarkId {
    function: Option<String>,
    parameter: String,
}

impl BenchmarkId {
    /// See [`criterion::BenchmarkId::new`].
    pub fn new<S: Into<String>, P: Display>(function_name: S, parameter: P) -> Self {
        Self {
            function: Some(function_name.into()),
            parameter: parameter.to_string(),
        }
    }

    /// See [`criterion::BenchmarkId::from_parameter`].
    pub fn from_parameter<P: Display>(parameter: P) -> Self {
        Self {
            function: None,
            parameter: parameter.to_string(),
        }
    }

    /// As Criterion prints it, after the group's name.
    pub(crate) fn into_text(self) -> String {
        match self.function {
            Some(function) => format!("{function}/{}", self.parameter),
            None => self.parameter,
        }
    }

    pub(crate) fn into_real(self) -> criterion::BenchmarkId {
        match self.function {
            Some(function) => criterion::BenchmarkId::new(function, self.parameter),
            None => criterion::BenchmarkId::from_parameter(self.parameter),
        }
    }
}

/// What can name a benchmark in a group.
pub enum IdInGroup {
    Function(String),
    WithParameter(BenchmarkId),
}

pub trait IntoIdInGroup {
    fn into_id(self) -> IdInGroup;
}

impl<S: Into<String>> IntoIdInGroup for S {
    fn into_id(self) -> IdInGroup {
        IdInGroup::Function(self.into())
    }
}

impl IntoIdInGroup for BenchmarkId {
    fn into_id(self) -> IdInGroup {
        IdInGroup::WithParameter(self)
    }
}
