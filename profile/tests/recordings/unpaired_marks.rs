//! The warning about marks that have no partner.

use profile::{Host, MarkKind};

use crate::builder::{Builder, header};
use crate::shown::every_view;

fn marked(marks: &[&str]) -> Vec<u8> {
    let mut builder = Builder::new(&header(Host::Kvm));
    for mark in marks {
        let (name, count) = (mark[1..].into(), None);
        builder.add(300, &["main", "leaf"]).mark(match &mark[..1] {
            "+" => MarkKind::Begin { name },
            _ => MarkKind::End { name, count },
        });
    }
    builder.finish()
}

#[test]
fn every_view_warns_of_marks_without_a_partner_and_not_of_nested_ones() {
    for (view, text) in every_view(&marked(&["+a", "+a", "+b", "-a", "-b", "-a"])) {
        assert!(!text.contains("pair the marks"), "{view}: {text}");
    }
    // The live view keeps no marks: `top` warns when its run ends.
    let views = every_view(&marked(&["-a", "+a", "+b"])).into_iter();
    for (view, text) in views.filter(|(view, _)| view != "top") {
        for part in ["has 2 ", "whose region lasts to the finish, and 1 "] {
            assert!(text.contains(part), "{view}: {text}");
        }
    }
}
