//! The command's environment variables.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use agent::protocol::STANDARD_PATH;

use super::request::{PlanError, Request, RootChoice};

type Variables = BTreeMap<OsString, OsString>;

/// All that a deterministic run has beside `--env`.
const FIXED: [(&str, &str); 4] = [
    ("HOME", "/root"),
    ("LANG", "C.UTF-8"),
    ("PATH", STANDARD_PATH),
    ("TZ", "UTC"),
];
/// With `--user`, the agent fills these in from the account.
const ACCOUNT_VARIABLES: [&str; 3] = ["HOME", "LOGNAME", "USER"];

pub fn build(request: &Request, callers: &Variables) -> Result<Variables, PlanError> {
    let mut variables = match request.deterministic {
        Some(_) => FIXED
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .collect(),
        None => callers.clone(),
    };
    if request.user.is_some() {
        variables.retain(|name, _| !ACCOUNT_VARIABLES.iter().any(|account| name == account));
    }
    if request.root != RootChoice::Host
        && request.deterministic.is_none()
        && let Some(path) = variables.get_mut(OsStr::new("PATH"))
    {
        // The caller's PATH describes another system.
        path.push(":");
        path.push(STANDARD_PATH);
    }
    for setting in &request.env {
        let bytes = setting.as_bytes();
        let (name, value) = match bytes.iter().position(|&byte| byte == b'=') {
            Some(equals) => (
                &bytes[..equals],
                Some(OsStr::from_bytes(&bytes[equals + 1..])),
            ),
            None => (bytes, callers.get(setting).map(OsString::as_os_str)),
        };
        let value = value.filter(|_| !name.is_empty());
        let value = value.ok_or_else(|| PlanError::Variable(setting.clone()))?;
        variables.insert(OsStr::from_bytes(name).into(), value.into());
    }
    Ok(variables)
}

#[cfg(test)]
mod tests {
    use super::*;
    use file_server::Deterministic;

    fn built(request: Request, env: &[&str]) -> Result<Vec<String>, PlanError> {
        let callers = [
            ("HOME", "/home/me"),
            ("PATH", "/opt/bin"),
            ("TOKEN", "secret"),
        ];
        let callers = callers
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .collect();
        let request = Request {
            env: env.iter().map(OsString::from).collect(),
            ..request
        };
        let line =
            |(name, value): (OsString, OsString)| format!("{}={}", name.display(), value.display());
        Ok(build(&request, &callers)?.into_iter().map(line).collect())
    }

    #[test]
    fn settings_add_to_and_replace_the_callers() {
        assert_eq!(
            built(Request::default(), &["A=b=c", "EMPTY=", "TOKEN=other"]).unwrap(),
            [
                "A=b=c",
                "EMPTY=",
                "HOME=/home/me",
                "PATH=/opt/bin",
                "TOKEN=other"
            ]
        );
    }

    #[test]
    fn a_deterministic_run_gets_only_what_is_named() {
        let request = || Request {
            deterministic: Some(Deterministic::default()),
            ..Request::default()
        };
        assert!(!built(request(), &[]).unwrap().concat().contains("secret"));
        assert_eq!(
            built(request(), &["PATH", "TOKEN"]).unwrap(),
            [
                "HOME=/root",
                "LANG=C.UTF-8",
                "PATH=/opt/bin",
                "TOKEN=secret",
                "TZ=UTC"
            ]
        );
    }

    #[test]
    fn another_user_does_not_get_the_callers_home() {
        let request = Request {
            user: Some("nobody".into()),
            ..Request::default()
        };
        assert_eq!(
            built(request, &[]).unwrap(),
            ["PATH=/opt/bin", "TOKEN=secret"]
        );
    }

    #[test]
    fn a_setting_needs_a_name_and_a_value() {
        for setting in ["=x", "", "UNSET"] {
            let error = built(Request::default(), &[setting]).unwrap_err();
            assert!(error.to_string().contains("NAME=VALUE"), "{error}");
        }
    }
}
