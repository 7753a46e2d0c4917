//! `known.js`.

use super::{Known, Source, Split, command};

const SCRIPT: &str = "known.js";

pub fn known() -> Known {
    let source = Source::read(SCRIPT);
    let main = "main";
    let split = Split {
        spin: source.between("spin", "function spin", "return total"),
        plain: &[
            source.at("plain", "spin(5 *"),
            source.at(main, "work.plain()"),
        ],
        callback: &[
            source.at("toJSON", "spin(3 *"),
            source.at("throughC", "JSON.stringify("),
            source.at(main, "// calls back"),
        ],
        descend: "descend",
        main,
        outer: &[source.at("(anonymous)", "main(Number(")],
    };
    Known {
        script: SCRIPT,
        cases: split.cases(&source),
        prepare: |bin, folder, options| command(&bin.join("node"), options, &folder.join(SCRIPT)),
    }
}
