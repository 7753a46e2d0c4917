//! Where a kernel's modules are, and what each needs.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::depmod::module_name;
use crate::error::{During, Error};

/// What `modules.dep` and `modules.builtin` say.
#[derive(Clone, Debug, Default)]
pub(crate) struct ModuleIndex {
    pub modules: HashMap<String, Entry>,
    pub built_in: Option<HashSet<String>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub path: PathBuf,
    needs: Vec<String>,
}

impl ModuleIndex {
    pub(crate) fn read(dir: &Path) -> Result<Self, Error> {
        let dep = dir.join("modules.dep");
        let text = fs::read_to_string(&dep).during("read", &dep)?;
        let name = |path: &str| module_name(Path::new(path));
        let modules = text.lines().filter_map(|line| {
            let (path, needs) = line.split_once(':')?;
            let entry = Entry {
                path: dir.join(path),
                needs: needs.split_whitespace().filter_map(name).collect(),
            };
            Some((name(path)?, entry))
        });
        let built_in = fs::read_to_string(dir.join("modules.builtin")).ok();
        Ok(Self {
            modules: modules.collect(),
            built_in: built_in.map(|text| text.lines().filter_map(name).collect()),
        })
    }

    /// Adds `name` to `order`, after everything it needs.
    pub fn visit<'a>(&'a self, name: &str, seen: &mut HashSet<&'a str>, order: &mut Vec<&'a str>) {
        if let Some((name, entry)) = self.modules.get_key_value(name)
            && seen.insert(name)
        {
            for needed in entry.needs.iter().rev() {
                self.visit(needed, seen, order);
            }
            order.push(name);
        }
    }
}
