//! Which of a crate's modules names something that another defines.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree, Visibility};

/// The words of a path. Those of a module start below the crate's root.
pub type Words = Vec<String>;

#[derive(Default)]
struct Module {
    defined: BTreeSet<String>,
    /// By the name under which it is imported.
    imported: BTreeMap<String, Words>,
    globs: Vec<Words>,
    /// Every path in the module, apart from what it only re-exports.
    named: Vec<Words>,
}

pub struct Crate(BTreeMap<Words, Module>);

impl Crate {
    /// Leaves out what is compiled for tests alone.
    pub fn read(root: &Path) -> Self {
        let mut found = Self(BTreeMap::new());
        found.add(&[], &parse(root), root.parent().unwrap());
        found
    }

    fn add(&mut self, name: &[String], items: &[Item], folder: &Path) {
        let mut module = Module::default();
        for item in items {
            match item {
                Item::Mod(child) if is_for_tests(&child.attrs) => {}
                Item::Mod(child) => {
                    let word = child.ident.to_string();
                    let folder = folder.join(&word);
                    let items = match &child.content {
                        Some((_, items)) => items.clone(),
                        None if folder.is_dir() => parse(&folder.join("mod.rs")),
                        None => parse(&folder.with_extension("rs")),
                    };
                    self.add(&[name, &[word]].concat(), &items, &folder);
                }
                Item::Use(import) => {
                    let is_own = matches!(import.vis, Visibility::Inherited);
                    for (alias, path) in leaves(&import.tree, &[]) {
                        module.named.extend(is_own.then(|| path.clone()));
                        match alias {
                            Some(alias) => drop(module.imported.insert(alias, path)),
                            None => module.globs.push(path),
                        }
                    }
                }
                _ => {
                    module.defined.extend(defined_name(item));
                    module.visit_item(item);
                }
            }
        }
        self.0.insert(name.to_vec(), module);
    }

    /// Pairs of a module and one that it uses. A re-exported name counts where it is defined.
    pub fn imports(&self) -> BTreeSet<(Words, Words)> {
        let pairs = self.0.iter().flat_map(|(name, module)| {
            let homes = module.named.iter().filter_map(|path| self.home(name, path));
            homes.map(|home| (name.clone(), home))
        });
        pairs.filter(|(from, to)| from != to).collect()
    }

    /// The module that defines what `path` names in `module`, unless another crate does.
    fn home(&self, module: &[String], path: &[String]) -> Option<Words> {
        let (first, rest) = path.split_first()?;
        let (here, child) = (&self.0[module], [module, &path[..1]].concat());
        let below = |module: &[String]| match rest {
            [] => Some(module.to_vec()),
            _ => self.home(module, rest),
        };
        match first.as_str() {
            "crate" => below(&[]),
            "self" => below(module),
            "super" => below(&module[..module.len() - 1]),
            _ if self.0.contains_key(&child) => below(&child),
            _ if here.defined.contains(first) => Some(module.to_vec()),
            _ => match here.imported.get(first) {
                Some(origin) if origin[0] == *first => None,
                Some(origin) => self.home(module, &[origin, rest].concat()),
                None => (here.globs.iter())
                    .filter(|glob| glob[0] != *first)
                    .filter_map(|glob| self.home(module, glob))
                    .find(|other| self.0[other].defined.contains(first)),
            },
        }
    }
}

impl Visit<'_> for Module {
    fn visit_path(&mut self, path: &syn::Path) {
        let words = path.segments.iter().map(|it| it.ident.to_string());
        // One word alone is a variable, or else has been imported.
        if path.segments.len() > 1 || self.imported.keys().any(|name| path.is_ident(name)) {
            self.named.push(words.collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_use_tree(&mut self, tree: &UseTree) {
        (self.named).extend(leaves(tree, &[]).into_iter().map(|(_, path)| path));
    }
}

fn parse(file: &Path) -> Vec<Item> {
    let text = std::fs::read_to_string(file);
    let text = text.unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    syn::parse_file(&text).unwrap().items
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut conditions = attributes.iter().filter(|it| it.path().is_ident("cfg"));
    conditions.any(|it| {
        it.parse_args::<syn::Ident>()
            .is_ok_and(|word| word == "test")
    })
}

fn defined_name(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(it) => &it.ident,
        Item::Enum(it) => &it.ident,
        Item::Fn(it) => &it.sig.ident,
        Item::Static(it) => &it.ident,
        Item::Struct(it) => &it.ident,
        Item::Trait(it) => &it.ident,
        Item::Type(it) => &it.ident,
        _ => return None,
    };
    Some(name.to_string())
}

/// Each path in a `use`, with the name that it gets. A glob gets none.
fn leaves(tree: &UseTree, before: &[String]) -> Vec<(Option<String>, Words)> {
    let then = |word: &syn::Ident| [before, &[word.to_string()]].concat();
    match tree {
        UseTree::Path(it) => leaves(&it.tree, &then(&it.ident)),
        UseTree::Name(it) if it.ident == "self" => vec![(before.last().cloned(), before.to_vec())],
        UseTree::Name(it) => vec![(Some(it.ident.to_string()), then(&it.ident))],
        UseTree::Rename(it) => vec![(Some(it.rename.to_string()), then(&it.ident))],
        UseTree::Glob(_) => vec![(None, before.to_vec())],
        UseTree::Group(it) => (it.items.iter().flat_map(|tree| leaves(tree, before))).collect(),
    }
}
