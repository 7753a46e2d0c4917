//! Chooses among the packages that a list describes.

use std::collections::{BTreeMap, HashMap};

use crate::{KernelSpec, Series};

/// The flavours that a version stands for, best first. Any other must be named in full.
const FLAVOURS: [&str; 2] = ["-cloud-amd64", "-generic"];

/// The fields that we need from a package's record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Package {
    pub name: String,
    pub version: String,
    pub size: u64,
    /// In its archive.
    pub path: String,
    pub sha256: String,
    /// Of alternatives, the first.
    pub depends: Vec<String>,
    pub provides: Vec<String>,
}

impl Package {
    pub(crate) fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }
}

/// A kernel, and the packages that together hold its image, configuration and modules.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Choice {
    pub release: String,
    pub version: String,
    pub packages: Vec<Package>,
}

#[derive(Default)]
pub(crate) struct Catalogue(pub Vec<Package>);

impl Catalogue {
    /// Reads a list, or the output of `apt-cache search --full`.
    pub(crate) fn parse(records: &str) -> Self {
        let parse_record = |record: &str| {
            let mut package = Package::default();
            for (key, value) in record.lines().filter_map(|line| line.split_once(": ")) {
                match key {
                    "Package" => value.clone_into(&mut package.name),
                    "Version" => value.clone_into(&mut package.version),
                    "Size" => package.size = value.parse().unwrap_or(0),
                    "Filename" => value.clone_into(&mut package.path),
                    "SHA256" => value.clone_into(&mut package.sha256),
                    "Depends" | "Pre-Depends" => package.depends.extend(names_in(value)),
                    "Provides" => package.provides.extend(names_in(value)),
                    _ => {}
                }
            }
            package
        };
        Self(records.split("\n\n").map(parse_record).collect())
    }

    pub(crate) fn of_kernels(&self) -> Self {
        let linux = self.0.iter().filter(|it| it.name.starts_with("linux-"));
        Self(linux.cloned().collect())
    }

    /// The newest `package`, and the newest of all that it needs.
    pub(crate) fn with_dependencies(&self, package: &str) -> Option<Vec<Package>> {
        let mut oldest_first: Vec<_> = self.0.iter().collect();
        oldest_first.sort_by_cached_key(|it| numbers(&it.version));
        let provided =
            (oldest_first.iter()).flat_map(|&it| it.provides.iter().map(move |name| (name, it)));
        let real = oldest_first.iter().map(|&it| (&it.name, it));
        let by_name: HashMap<_, _> = provided
            .chain(real)
            .map(|(name, it)| (&**name, it))
            .collect();

        let mut needed = vec![*by_name.get(package)?];
        let mut next = 0;
        while let Some(&package) = needed.get(next) {
            for dependency in package
                .depends
                .iter()
                .filter_map(|name| by_name.get(&**name))
            {
                if needed.iter().all(|it| it.name != dependency.name) {
                    needed.push(dependency);
                }
            }
            next += 1;
        }
        Some(needed.into_iter().cloned().collect())
    }

    fn kernels(&self) -> impl Iterator<Item = (&str, &Package)> {
        self.0.iter().filter_map(|package| {
            let release = package.name.strip_prefix("linux-image-")?;
            let is_variant = ["-dbg", "-dbgsym", "-unsigned"]
                .iter()
                .any(|end| release.ends_with(end));
            // A metapackage such as linux-image-6.12-cloud-amd64 only points to a kernel.
            let is_meta = package
                .depends
                .iter()
                .any(|name| name.starts_with("linux-image-") && !name.contains(release));
            (Series::of(release).is_some() && !is_variant && !is_meta).then_some((release, package))
        })
    }

    /// The newest kernel that `spec` accepts.
    pub(crate) fn choose(&self, spec: &KernelSpec) -> Option<Choice> {
        // A series must mean the same kernel on every distribution, so that profiles compare.
        let flavours = match spec {
            KernelSpec::Exact(_) => &FLAVOURS[..],
            _ => &FLAVOURS[..1],
        };
        let (_, release, image) = self
            .kernels()
            .filter(|(release, package)| spec.accepts(release, &package.version))
            .filter_map(|(release, package)| {
                let rank = if spec.to_string() == release {
                    flavours.len()
                } else {
                    flavours
                        .iter()
                        .rev()
                        .position(|end| release.ends_with(end))?
                };
                Some(((rank, numbers(&package.version)), release, package))
            })
            .max_by(|a, b| a.0.cmp(&b.0))?;

        // Ubuntu, and Debian's newer kernels, spread one kernel over several packages.
        let mut packages = vec![image.clone()];
        let mut next = 0;
        while let Some(depends) = packages.get(next).map(|package| package.depends.clone()) {
            for name in depends.iter().filter(|name| name.contains(release)) {
                if packages.iter().all(|package| package.name != *name) {
                    packages.extend(self.0.iter().find(|it| it.name == *name).cloned());
                }
            }
            next += 1;
        }
        Some(Choice {
            release: release.to_owned(),
            version: image.version.clone(),
            packages,
        })
    }

    /// The newest upstream version of each series, to suggest.
    pub(crate) fn newest_versions(&self) -> Vec<String> {
        let mut kernels: Vec<_> = self.kernels().collect();
        kernels.retain(|(release, _)| release.ends_with(FLAVOURS[0]));
        kernels.sort_by_key(|(_, package)| numbers(&package.version));
        let newest: BTreeMap<_, _> = kernels
            .into_iter()
            .map(|(release, package)| (Series::of(release), package.version.split('-').next()))
            .collect();
        newest.into_values().flatten().map(str::to_owned).collect()
    }
}

/// The names in a field such as `libc6 (>= 2.34), perl:any | awk`.
fn names_in(field: &str) -> impl Iterator<Item = String> {
    let names = field
        .split(',')
        .filter_map(|it| it.trim().split([' ', ':']).next());
    names.filter(|name| !name.is_empty()).map(str::to_owned)
}

/// Orders versions by their numbers, so that 6.12.100 follows 6.12.99.
pub(crate) fn numbers(version: &str) -> Vec<u64> {
    let runs = version.split(|c: char| !c.is_ascii_digit());
    runs.filter_map(|run| run.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PACKAGES: &str = "\
        linux-image-6.1.0-59-cloud-amd64 6.1.195-1 kmod
        linux-image-6.1.0-59-amd64 6.1.195-1 kmod
        linux-image-6.1.0-59-cloud-amd64-dbg 6.1.195-1 none
        linux-image-6.12-cloud-amd64 6.12.200-1 linux-image-6.12.100+deb12-cloud-amd64
        linux-image-6.12.100+deb12-cloud-amd64 6.12.100-1 kmod
        linux-image-6.12.99+deb12-cloud-amd64 6.12.99-1 kmod
        linux-image-7.3+deb13-cloud-amd64 7.3-1~bpo13+1 linux-modules-7.3+deb13-cloud-amd64
        linux-modules-7.3+deb13-cloud-amd64 7.3-1~bpo13+1 linux-base-7.3+deb13-cloud-amd64
        linux-base-7.3+deb13-cloud-amd64 7.3-1~bpo13+1 none
        linux-image-6.8.0-45-generic 6.8.0-45.45 linux-modules-6.8.0-45-generic
        linux-modules-6.8.0-45-generic 6.8.0-45.45 linux-image-6.8.0-45-generic";

    fn catalogue() -> Catalogue {
        let record = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            let (name, version, needs) = (words[0], words[1], words[2]);
            format!("Package: {name}\nVersion: {version}\nDepends: {needs} (>= 1), a | b\n\n")
        };
        Catalogue::parse(&PACKAGES.lines().map(record).collect::<String>())
    }

    #[test]
    fn the_newest_matching_kernel_is_chosen_with_its_parts() {
        for (spec, expected) in [
            ("6.1", Some(("6.1.0-59-cloud-amd64", 1))),
            ("6.1.195", Some(("6.1.0-59-cloud-amd64", 1))),
            ("6.1.0-59-amd64", Some(("6.1.0-59-amd64", 1))),
            ("6.12", Some(("6.12.100+deb12-cloud-amd64", 1))),
            ("6.12.99", Some(("6.12.99+deb12-cloud-amd64", 1))),
            ("backports", Some(("7.3+deb13-cloud-amd64", 3))),
            ("6.8.0-45", Some(("6.8.0-45-generic", 2))),
            ("6.8", None),
            ("6.12.9", None),
        ] {
            let choice = catalogue().choose(&spec.parse().unwrap());
            let found = choice.as_ref().map(|it| (&*it.release, it.packages.len()));
            assert_eq!(found, expected, "{spec}");
        }
    }

    #[test]
    fn a_package_brings_the_newest_of_all_that_it_needs() {
        let catalogue = Catalogue::parse(
            "Package: top\nVersion: 1\nDepends: lib (>= 1) | other, tool:any, virtual\n\n\
             Package: lib\nVersion: 1-1+deb13u10\nPre-Depends: top\n\n\
             Package: lib\nVersion: 1-1+deb13u9\n\nPackage: other\nVersion: 1\n\n\
             Package: tool\nVersion: 2\n\nPackage: real\nVersion: 3\nProvides: virtual (= 3), tool\n",
        );
        let needed = catalogue.with_dependencies("top").unwrap();
        let needed = needed
            .iter()
            .map(|it| format!("{} {}", it.name, it.version));
        assert!(needed.eq(["top 1", "lib 1-1+deb13u10", "tool 2", "real 3"]));
    }

    #[test]
    fn suggestions_name_one_version_of_each_series() {
        assert_eq!(
            catalogue().newest_versions(),
            ["6.1.195", "6.12.100", "7.3"]
        );
    }
}
