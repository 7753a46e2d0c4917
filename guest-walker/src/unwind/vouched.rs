//! Return addresses that no unwind table knows, and that a guide answers for.

use super::step::UserFrame;
use super::user::UserWalk;
use super::{Arrival, Position, Progress, code, push};
use crate::table::rule::Rule;
use crate::{End, Frame, Guide, GuidedFrame, Interest, ModuleId, Process, Step, VirtAddr};

impl<P: Process> UserWalk<'_, P> {
    /// Lets the guide step on from a caller that it has found, with its RBP, while that is in its own
    /// code. Gives the first frame that is not.
    #[inline]
    pub fn follow_guide(
        &mut self,
        guide: &mut impl Guide,
        (mut callee, mut bp): (Position, u64),
        progress: &mut Progress,
        depth: usize,
        frames: &mut Vec<Frame>,
    ) -> Result<UserFrame, End> {
        let mut frame = GuidedFrame {
            place: callee.place(0),
            is_interrupted: false,
            saved: [None; 6],
            registers: None,
        };
        loop {
            let site = Arrival::Call.site(callee.ip);
            if !self.mapping.contains(site) {
                if self.change_mapping(site).is_none() {
                    break;
                }
                self.enter_mapping(guide);
            }
            if !matches!(self.interest, Interest::Steps { start, end } if (start..end).contains(&callee.ip))
            {
                break;
            }
            (frame.place, frame.saved[0]) = (callee.place(frames.len()), Some(bp));
            push(frames, depth, self.mapping.frame(callee.ip, true))?;
            match guide.step(self.process, &frame) {
                Step::Caller { ip, sp, bp: saved } => {
                    progress.check(callee, Position { ip, sp })?;
                    (callee, bp) = (Position { ip, sp }, saved);
                }
                Step::Stop(end) => return Err(end),
                Step::Native => {
                    frames.pop();
                    break;
                }
            }
        }
        Ok(UserFrame::with_only(callee.ip, callee.sp, bp))
    }

    /// Resolves a return address that the guide gave. It need not follow a call where no table has rules.
    #[inline]
    pub fn resolve_vouched(&mut self, address: VirtAddr) -> Result<Rule, End> {
        if self.is_generated(address) {
            return Ok(Rule::Unknown);
        }
        match self.resolve(address, Arrival::Call) {
            Err(_) if self.lacks_rule(address) => Ok(Rule::Unknown),
            resolved => resolved,
        }
    }

    /// Whether `address` follows a call in memory that has no file and is not executable, whose mapping is then
    /// the current one. YJIT takes away a page's right to execute while it adds to it.
    #[cold]
    pub fn returns_to_anonymous_data(&mut self, address: VirtAddr) -> bool {
        let mapping = self.process.mapping(Arrival::Call.site(address));
        let Some(data) = mapping.filter(|it| !it.executable && it.module == ModuleId::ANONYMOUS)
        else {
            return false;
        };
        self.mapping = data;
        self.code_before(address).is_some_and(code::ends_with_call)
    }

    /// Whether a return address is in code with no file behind it, whose mapping is then the current one.
    fn is_generated(&mut self, address: VirtAddr) -> bool {
        let site = Arrival::Call.site(address);
        (self.mapping.contains(site) || self.change_mapping(site).is_some())
            && self.mapping.module == ModuleId::ANONYMOUS
    }

    /// Whether a return address is in the current mapping, in code that its table leaves out.
    #[cold]
    fn lacks_rule(&self, address: VirtAddr) -> bool {
        let site = Arrival::Call.site(address);
        let table = (self.mapping.table).and_then(|number| self.process.table(number));
        self.mapping.contains(site)
            && table.is_none_or(|table| table.rule(self.mapping.offset_of(site)) == Rule::Unknown)
    }
}
