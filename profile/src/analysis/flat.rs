//! Self and total cost by symbol, module or line, with recursion counted once.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::Cost;
use crate::read::{Call, EMPTY_STACK, NO_STACK, Recording, Sample};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Share {
    /// Samples whose leaf it is.
    pub own: Cost,
    /// Samples whose stack has it anywhere.
    pub total: Cost,
}

/// Groups calls by `key`, and returns the groups that have samples, in a fixed order.
///
/// It visits each stack once, so it takes no longer for deep stacks than for shallow ones.
pub(crate) fn shares<'a, K: Hash + Eq + Clone>(
    recording: &Recording,
    samples: impl IntoIterator<Item = &'a Sample>,
    mut key: impl FnMut(&Call) -> K,
) -> Vec<(K, Share)> {
    let mut groups: Vec<(K, Share)> = Vec::new();
    let mut group_ids = FxHashMap::default();
    let group_of: Vec<usize> = (recording.calls.iter())
        .map(|call| {
            *group_ids.entry(key(call)).or_insert_with_key(|key| {
                groups.push((key.clone(), Share::default()));
                groups.len() - 1
            })
        })
        .collect();

    let mut beneath = vec![Cost::default(); recording.stacks.len()];
    for sample in samples {
        beneath[sample.stack as usize] += sample.into();
    }
    let no_stack = beneath[EMPTY_STACK as usize];
    groups[group_of[NO_STACK as usize]].1 = Share {
        own: no_stack,
        total: no_stack,
    };
    let stacks = 1..crate::next_id(&recording.stacks);
    for (stack, &cost) in stacks
        .clone()
        .zip(&beneath[1..])
        .filter(|(_, cost)| cost.samples > 0)
    {
        groups[group_of[recording.leaf_calls(stack).end - 1]].1.own += cost;
    }

    let mut first_child = vec![EMPTY_STACK; beneath.len()];
    let mut next_sibling = vec![EMPTY_STACK; beneath.len()];
    for stack in stacks.rev() {
        let (cost, parent) = (
            beneath[stack as usize],
            recording.stacks[stack as usize].parent as usize,
        );
        if cost.samples > 0 {
            beneath[parent] += cost;
            next_sibling[stack as usize] = std::mem::replace(&mut first_child[parent], stack);
        }
    }

    // Depth first. A group takes a subtree's cost only where it is not already on the stack.
    let mut on_stack = vec![0u32; groups.len()];
    let mut open = Vec::new();
    let mut next = first_child[EMPTY_STACK as usize];
    loop {
        if next != EMPTY_STACK {
            let entered = &group_of[recording.leaf_calls(next)];
            for &group in entered {
                if on_stack[group] == 0 {
                    groups[group].1.total += beneath[next as usize];
                }
                on_stack[group] += 1;
            }
            open.push((next, entered));
            next = first_child[next as usize];
        } else if let Some((stack, left)) = open.pop() {
            left.iter().for_each(|&group| on_stack[group] -= 1);
            next = next_sibling[stack as usize];
        } else {
            break;
        }
    }
    groups.retain(|(_, share)| share.total.samples > 0);
    groups
}
