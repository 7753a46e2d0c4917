//! `known.rb` and `corners.rb`.

use std::path::Path;

use super::{Case, Expected, Known, Source, Split, command, elsewhere};

const SCRIPT: &str = "known.rb";
const CORNERS: &str = "corners.rb";

pub fn known() -> Known {
    let source = Source::read(SCRIPT);
    let main = "Object#main";
    let split = Split {
        spin: source.between("Object#spin", "def spin", "of spin"),
        plain: &[
            source.at("Work#plain", "spin(5 *"),
            source.at(main, "work.plain"),
        ],
        callback: &[
            source.at("block in Work.through_c", "spin(3 *"),
            elsewhere("Range#each"),
            source.at("Work.through_c", "(0..0)"),
            source.at(main, "Work.through_c"),
        ],
        descend: "Object#descend",
        main,
        outer: &[source.at("<main>", "main(Integer(")],
    };
    Known {
        script: SCRIPT,
        cases: split.cases(&source),
        prepare: |bin, folder, options| ruby(bin, options, &folder.join(SCRIPT)),
    }
}

/// Its stacks have the names that Ruby 3.4 gives. Their shares are up to its scheduler, and are not checked.
pub fn corners() -> Known {
    let source = Source::read(CORNERS);
    let at = |function, text| source.at(function, text);
    let spin = source.between("Object#spin", "def spin", "of spin");
    let case = |name, frames: &[_]| Case {
        name,
        percent: 12.5,
        frames: [std::slice::from_ref(&spin), frames].concat(),
    };
    let blocks = [
        at("block (2 levels) in Object#blocks", "two deep"),
        elsewhere("Hash#each_pair"),
        at("block in Object#blocks", "each_pair"),
        elsewhere("Integer#times"),
        at("Object#blocks", "2.times"),
        at("<main>", "blocks #"),
    ];
    let owners = [
        at("block (6 levels) in Object#owners", "inner.defined"),
        at("block in <class:Inner>", "block.call"),
        at("block (5 levels) in Object#owners", "inner.defined"),
        at("nameless", "def nameless"),
        at("block (4 levels) in Object#owners", "inner.defined"),
        at("on_object", "def LONE"),
        at("block (3 levels) in Object#owners", "inner.defined"),
        at("block in Outer::Inner#original", "def original"),
        at("Outer::Helper#either_way", "def either_way"),
        at("Outer::Inner#original", "def original"),
        at("block (2 levels) in Object#owners", "inner.other_name"),
        at("Outer::Helper.either_way", "def either_way"),
        at("block in Object#owners", "Helper.either_way"),
        at("Outer::Helper.on_module", "def self.on_module"),
        at("Object#owners", "Helper.on_module"),
        at("<main>", "owners #"),
    ];
    let exceptions = [
        at("block in Object#exceptions", "new.clauses"),
        at("Outer::Inner#clauses", "in ensure"),
        at("Object#exceptions", "new.clauses"),
        at("<main>", "exceptions #"),
    ];
    let evaluated = [
        at("<class:Reopened>", "Reopened"),
        at("<main>", "Reopened"),
        elsewhere("Kernel#eval"),
        at("Object#evaluated", "Reopened"),
        at("<main>", "evaluated #"),
    ];
    let (function, lines) = ("Object#long", Some(1301..=1301));
    let long = [Expected { function, lines }, at("<main>", "long(0)")];
    let enumerator = [
        at("block in <main>", "in an enumerator"),
        elsewhere("Enumerator::Generator#each"),
        elsewhere("Enumerator#each"),
    ];
    Known {
        script: CORNERS,
        cases: vec![
            case("blocks", &blocks),
            case("owners", &owners),
            case("exceptions", &exceptions),
            case("eval", &evaluated),
            case("long", &long),
            case("thread", &[at("block in <main>", "# on a thread")]),
            case("fiber", &[at("block in <main>", "in a fiber")]),
            case("enumerator", &enumerator),
        ],
        prepare: |bin, folder, options| ruby(bin, options, &folder.join(CORNERS)),
    }
}

fn ruby(bin: &Path, options: &[&str], script: &Path) -> Vec<String> {
    // Loading RubyGems is most of Ruby's start.
    let options = [&["--disable-gems"], options].concat();
    command(&bin.join("ruby"), &options, script)
}
