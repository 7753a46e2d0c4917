//! Return addresses that no unwind table knows, and that a guide answers for.

use super::user::UserWalk;
use super::{Arrival, code};
use crate::table::rule::Rule;
use crate::{End, ModuleId, Process, VirtAddr};

impl<P: Process> UserWalk<'_, P> {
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
