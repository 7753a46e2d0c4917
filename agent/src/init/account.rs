//! Looks `--user` up in the guest's own password and group files.

use std::fs;

use agent::protocol::{Account, User, UserSpec};
use anyhow::{Context, Result};

/// `None` is root, with the caller's environment as it is.
pub fn resolve(user: &User) -> Result<Option<Account>> {
    let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    match user {
        User::Root => Ok(None),
        User::Known(account) => Ok(Some(account.clone())),
        User::Named(spec) => look_up(spec, &read("/etc/passwd"), &read("/etc/group")).map(Some),
    }
}

fn records(file: &str) -> impl Iterator<Item = Vec<&str>> {
    file.lines().map(|line| line.split(':').collect())
}

fn look_up(spec: &str, passwd: &str, groups: &str) -> Result<Account> {
    let UserSpec { user, group } = UserSpec::parse(spec);
    let accounts = || {
        records(passwd).filter_map(|fields| match fields[..] {
            [name, _, uid, gid, _, home, ..] => Some(Account {
                uid: uid.parse().ok()?,
                gid: gid.parse().ok()?,
                groups: Vec::new(),
                name: name.to_owned(),
                home: home.into(),
            }),
            _ => None,
        })
    };
    let groups = || {
        records(groups).filter_map(|fields| match fields[..] {
            [name, _, gid, members] => Some((name, gid.parse::<u32>().ok()?, members)),
            _ => None,
        })
    };
    let number = user.parse().ok();
    let mut account = (accounts().find(|account| account.name == user))
        .or_else(|| accounts().find(|account| Some(account.uid) == number))
        .or(number.map(Account::unlisted))
        .with_context(|| format!("--user: the root's /etc/passwd has no user {user:?}"))?;
    let joined =
        groups().filter(|(.., members)| members.split(',').any(|name| name == account.name));
    account.groups = std::iter::once(account.gid)
        .chain(joined.map(|(_, gid, _)| gid))
        .collect();
    if let Some(group) = group {
        account.gid = (groups()
            .find(|(name, ..)| *name == group)
            .map(|(_, gid, _)| gid))
        .or(group.parse().ok())
        .with_context(|| format!("--user: the root's /etc/group has no group {group:?}"))?;
    }
    Ok(account)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWD: &str = "# a comment\r\nbroken:x:no\r\napp:x:500:501:An app:/srv/app:/bin/sh\r\n";
    const GROUPS: &str = "app:x:501:\ndisk:x:6:other,app\napps:x:7:application\n";

    #[test]
    fn finds_a_user_by_name_or_number_with_its_groups() {
        let app = Account {
            uid: 500,
            gid: 501,
            groups: vec![501, 6],
            name: "app".into(),
            home: "/srv/app".into(),
        };
        assert_eq!(look_up("app", PASSWD, GROUPS).unwrap(), app);
        assert_eq!(look_up("500", PASSWD, GROUPS).unwrap(), app);
        assert_eq!(
            look_up("app:disk", PASSWD, GROUPS).unwrap(),
            Account { gid: 6, ..app }
        );
    }

    #[test]
    fn a_number_needs_no_entry_but_a_name_does() {
        let account = look_up("42:43", "", "").unwrap();
        assert_eq!((account.uid, account.gid), (42, 43));
        assert!(
            look_up("broken", PASSWD, GROUPS)
                .unwrap_err()
                .to_string()
                .contains("no user")
        );
        assert!(
            look_up("app:none", PASSWD, GROUPS)
                .unwrap_err()
                .to_string()
                .contains("no group")
        );
    }
}
