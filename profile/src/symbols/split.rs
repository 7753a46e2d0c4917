//! Finds the units of split DWARF, in `.dwo` and `.o` files and in `.dwp` packages.

use std::cell::OnceCell;
use std::path::PathBuf;

use addr2line::SplitDwarfLoad;
use gimli::{DebugInfo, DwarfPackage, Reader as _, SectionId};

use super::debug_files::{Search, path_of};
use super::elf::Elf;
use super::sections::{Dwarf, Reader, SectionLoader};

pub(super) struct SplitUnits {
    search: Search,
    /// The file with the skeletons of the units.
    skeleton: Elf,
    packages: OnceCell<Vec<DwarfPackage<Reader>>>,
}

impl SplitUnits {
    pub fn new(search: Search, skeleton: Elf) -> Self {
        Self {
            search,
            skeleton,
            packages: OnceCell::new(),
        }
    }

    pub fn find(&self, wanted: &SplitDwarfLoad<Reader>, loader: &SectionLoader) -> Option<Dwarf> {
        (self.packages(loader).iter())
            .find_map(|package| package.find_cu(wanted.dwo_id, &wanted.parent).ok()?)
            .or_else(|| self.in_own_file(wanted, loader))
    }

    fn packages(&self, loader: &SectionLoader) -> &[DwarfPackage<Reader>] {
        self.packages.get_or_init(|| {
            let mut files = self.search.packages(&self.skeleton);
            files.sort_by_cached_key(|file| file.image.real_path());
            files.dedup_by_key(|file| file.image.real_path());
            let empty = || loader.keep(Default::default());
            let load = |file| DwarfPackage::load(|id| loader.split(file, id), empty()).ok();
            files.iter().filter_map(load).collect()
        })
    }

    fn in_own_file(
        &self,
        wanted: &SplitDwarfLoad<Reader>,
        loader: &SectionLoader,
    ) -> Option<Dwarf> {
        let path = |text: &Option<Reader>| Some(PathBuf::from(path_of(text.as_ref()?.bytes())));
        let name = path(&wanted.path)?;
        let as_built = path(&wanted.comp_dir).unwrap_or_default().join(&name);
        let mut files = [&as_built, &name]
            .into_iter()
            .flat_map(|name| self.search.named(name, &self.skeleton));
        files.find_map(|file| unit_in(&file, wanted, loader))
    }
}

/// `None` if the file is from another build.
fn unit_in(file: &Elf, wanted: &SplitDwarfLoad<Reader>, loader: &SectionLoader) -> Option<Dwarf> {
    let all_but_units = |id| match id {
        SectionId::DebugInfo => Ok(loader.keep(Default::default())),
        _ => loader.split(file, id),
    };
    let mut dwarf = Dwarf::load(all_but_units).ok()?;
    dwarf.make_dwo(&wanted.parent);
    // addr2line takes the first unit, but units of types may come before it.
    for section in file.sections(".debug_info.dwo") {
        let mut rest = loader.keep(section);
        while let Ok(Some(header)) = DebugInfo::from(rest.clone()).units().next() {
            let length = header.length_including_self();
            dwarf.debug_info = rest.clone().into();
            if (dwarf.unit(header)).is_ok_and(|unit| unit.dwo_id == Some(wanted.dwo_id)) {
                return Some(dwarf);
            }
            rest.skip(length).ok()?;
        }
    }
    None
}
