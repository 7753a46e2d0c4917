//! Which Debian package has the debug information of a file.

use std::process::Command;

/// `None` unless a package of this machine's installed `path`.
pub fn debug_package(path: &str) -> Option<String> {
    // The guest chose the path, and dpkg takes patterns.
    (path.starts_with('/') && !path.contains(['*', '?', '[', '\\'])).then_some(())?;
    // Packages may still list under /lib what is now under /usr/lib.
    let older = path.strip_prefix("/usr").filter(|it| it.starts_with('/'));
    let mut search = Command::new("dpkg-query");
    let listing = search.arg("--search").arg(path).args(older).output().ok()?;
    let listing = String::from_utf8_lossy(&listing.stdout);
    let owner = listing.lines().find(|it| !it.starts_with("diversion "))?;
    Some(debug_package_of(owner.split([':', ',']).next()?))
}

fn debug_package_of(package: &str) -> String {
    let python = package.trim_start_matches("lib").split('-').next();
    match (package, python.filter(|it| it.starts_with("python3."))) {
        ("libc6", _) => "libc6-dbg".into(),
        (_, Some(python)) => format!("{python}-dbg"),
        _ => format!("{package}-dbgsym"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_leads_to_its_debug_package() {
        let libc = debug_package("/usr/lib/x86_64-linux-gnu/libc.so.6");
        assert_eq!(libc.unwrap(), "libc6-dbg");
        assert_eq!(debug_package("/usr/bin/xz").unwrap(), "xz-utils-dbgsym");
        assert_eq!(debug_package_of("libpython3.11-stdlib"), "python3.11-dbg");
        for path in ["/no/such/file", "/usr/bin/*", "--help"] {
            assert_eq!(debug_package(path), None);
        }
    }
}
