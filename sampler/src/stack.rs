//! One stack: its native frames, and the frames of scripts that those execute.

use guest_walker::{End, Frame, Object};
use runtimes::{Runtimes, ScriptFrame};

/// Both go from the leaf up.
pub struct Stack {
    pub frames: Vec<Frame>,
    pub scripts: Vec<ScriptFrame>,
    pub end: End,
    pub has_unreadable: bool,
    /// What its thread waits on, or has faulted in.
    pub object: Object,
}

impl Default for Stack {
    fn default() -> Self {
        Self {
            frames: Vec::new(),
            scripts: Vec::new(),
            end: End::Complete,
            has_unreadable: false,
            object: Object::default(),
        }
    }
}

impl Stack {
    /// Completes the `frames` of a walk with what `runtimes` found in it.
    pub fn finish(&mut self, end: End, runtimes: &Runtimes) {
        self.object.clear();
        self.scripts.clear();
        self.scripts.extend_from_slice(runtimes.frames());
        (self.end, self.has_unreadable) = (end, runtimes.has_unreadable());
        if let Some(host) = runtimes.overflow() {
            self.cut(host + 1);
        }
    }

    /// Keeps `depth` native frames, and says that there were more.
    pub fn cut(&mut self, depth: usize) {
        self.frames.truncate(depth);
        self.scripts.retain(|script| script.host < depth);
        self.end = End::DepthLimit;
    }

    /// Lets `change` add and remove native frames at the leaf. Scripts stay with theirs.
    pub fn change_leaf(&mut self, change: impl FnOnce(&mut Vec<Frame>)) {
        let before = self.frames.len();
        change(&mut self.frames);
        let after = self.frames.len();
        self.scripts.retain_mut(|script| {
            let host = (script.host + after).checked_sub(before);
            host.map(|host| script.host = host).is_some()
        });
    }

    pub fn keep_kernel_only(&mut self) {
        self.frames.retain(|frame| frame.kernel);
        self.scripts.clear();
        (self.end, self.has_unreadable) = (End::Complete, false);
    }
}

#[cfg(test)]
mod tests {
    use guest_walker::VirtAddr;
    use runtimes::{Role, SiteKey};

    use super::*;

    #[test]
    fn scripts_stay_with_their_hosts() {
        let script = |host| ScriptFrame {
            host,
            site: SiteKey(host as u64),
            role: Role::Function,
        };
        let mut stack = Stack {
            frames: vec![Frame::unknown(VirtAddr(1), false); 4],
            scripts: vec![script(0), script(1), script(3)],
            ..Stack::default()
        };
        let hosts =
            |stack: &Stack| Vec::from_iter(stack.scripts.iter().map(|it| (it.site.0, it.host)));
        stack.change_leaf(|frames| frames.truncate(3));
        assert_eq!(hosts(&stack), [(1, 0), (3, 2)]);
        stack.change_leaf(|frames| frames.insert(0, frames[0]));
        assert_eq!(hosts(&stack), [(1, 1), (3, 3)]);
        stack.cut(3);
        assert_eq!((hosts(&stack), stack.end), (vec![(1, 1)], End::DepthLimit));
    }
}
