//! `known.py`.

use super::{Known, Source, Split, command};

const SCRIPT: &str = "known.py";

pub fn known() -> Known {
    let source = Source::read(SCRIPT);
    let main = "main";
    let split = Split {
        spin: source.between("spin", "def spin", "return total"),
        plain: &[
            source.at("Work.plain", "spin(5 *"),
            source.at(main, "work.plain()"),
        ],
        callback: &[
            source.at("through_c.<locals>.key", "spin(3 *"),
            source.at("through_c", "sorted("),
            source.at(main, "through_c()  #"),
        ],
        descend: "descend",
        main,
        outer: &[source.at("<module>", "main(int(")],
    };
    Known {
        script: SCRIPT,
        cases: split.cases(&source),
        prepare: |bin, folder, options| {
            command(&bin.join("python3"), options, &folder.join(SCRIPT))
        },
    }
}
