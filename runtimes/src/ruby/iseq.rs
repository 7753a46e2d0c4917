//! Reads an instruction sequence: the compiled form of a method, a block, a class's body or a file.

use super::heap::{Fields, Heap, Object, is_object};
use super::layout::{iseq, lines};
use crate::memory::Address;

/// Its `imemo_type`.
const ISEQ: u64 = 7;
/// Enough for `local_iseq` in every version.
const BODY_BYTES: usize = 184;
const MAX_NESTING: usize = 256;

/// `rb_iseq_type`.
const TOP: u32 = 0;
const METHOD: u32 = 1;
const BLOCK: u32 = 2;
const CLASS: u32 = 3;
const RESCUE: u32 = 4;
const ENSURE: u32 = 5;
const EVAL: u32 = 6;
const MAIN: u32 = 7;
const PLAIN: u32 = 8;

pub(super) struct Iseq {
    /// Unlike the object, its body never moves.
    pub body: Address,
    fields: Fields<BODY_BYTES>,
}

impl Iseq {
    pub fn read(heap: &Heap, at: Address) -> Option<Self> {
        let object = (heap.object(at)).filter(|it| it.internal_kind() == Some(ISEQ))?;
        let body = object.fields.address(iseq::BODY);
        let fields = heap.fields(body)?;
        Some(Self { body, fields })
    }

    fn kind(&self) -> u32 {
        self.fields.u32(iseq::KIND)
    }

    fn related(&self, heap: &Heap, field: usize) -> Option<Self> {
        Self::read(heap, self.fields.address(field))
    }

    pub fn label(&self, heap: &Heap) -> Option<Object> {
        heap.object(self.fields.address(iseq::LABEL))
    }

    /// All the code of one file has the same.
    pub fn paths(&self) -> Address {
        self.fields.address(iseq::PATH)
    }

    /// The absolute path, if there is one.
    pub fn path(&self, heap: &Heap) -> Option<Object> {
        let paths = heap.object(self.paths())?;
        if !paths.is_array() {
            return Some(paths);
        }
        let real = heap.element(&paths, 1).filter(|&it| is_object(it));
        heap.object(real.or_else(|| heap.element(&paths, 0))?)
    }

    /// As in a backtrace of Ruby 3.4. `qualifier` is asked only for code that is in a method.
    pub fn name(self, heap: &Heap, qualifier: impl FnOnce() -> Option<String>) -> Option<String> {
        let (mut code, mut name) = (self, String::new());
        for _ in 0..MAX_NESTING {
            code = match code.kind() {
                TOP | CLASS | MAIN => return Some(name + &heap.text(&code.label(heap)?)?),
                METHOD => return Some(name + &qualifier()? + &heap.text(&code.label(heap)?)?),
                BLOCK | PLAIN => {
                    let (outer, levels) = code.outside_blocks(heap)?;
                    name += &match levels {
                        0 | 1 => "block in ".into(),
                        _ => format!("block ({levels} levels) in "),
                    };
                    outer
                }
                // `RubyVM::InstructionSequence` can make one that has nothing around it.
                EVAL if code.fields.u64(heap.layout.parent_iseq) == 0 => {
                    return heap.text(&code.label(heap)?);
                }
                RESCUE | ENSURE | EVAL => code.related(heap, heap.layout.parent_iseq)?,
                _ => return None,
            };
        }
        None
    }

    /// The method, class or file that this is written in, and how many blocks deep it is there.
    fn outside_blocks(self, heap: &Heap) -> Option<(Self, usize)> {
        let outer = self.related(heap, heap.layout.local_iseq)?;
        let (mut code, mut levels) = (self, 0);
        for _ in 0..MAX_NESTING {
            if code.body == outer.body {
                return Some((outer, levels));
            }
            levels += usize::from(code.kind() == BLOCK);
            code = code.related(heap, heap.layout.parent_iseq)?;
        }
        None
    }

    /// Where `pc` is, in words. `None` if it is not in this code.
    pub fn position(&self, pc: Address) -> Option<u64> {
        let position = pc.above(self.fields.address(iseq::CODE)) / 8;
        (position <= self.fields.u32(iseq::CODE_WORDS).into()).then_some(position)
    }

    /// Of the instruction that ends at `position`, or else the first of the code. `eval` can make it negative.
    pub fn line(&self, heap: &Heap, position: Option<u64>) -> Option<i32> {
        let info = heap.layout.lines;
        let count = self.fields.u32(info + lines::COUNT);
        let rank = match (position, count) {
            (None, _) | (_, 0) => {
                let line = self.fields.u32(iseq::FIRST_LINE).cast_signed();
                // 3.1 keeps it as a Fixnum.
                return Some(line >> u8::from(heap.layout.has_fixed_slots));
            }
            (_, 1) => 1,
            (Some(position), _) => {
                let index = self.fields.address(info + lines::INDEX);
                rank(heap, index, position.saturating_sub(1))?
            }
        };
        let entry = rank.checked_sub(1).filter(|&it| it < count.into())?;
        let entries = self.fields.address(info + lines::ENTRIES);
        heap.memory.i32(entries.element(entry, lines::ENTRY_SIZE))
    }
}

/// How many entries start at or before `position`, going by the `succ_index_table` at `index`.
///
/// That has the answers for the first positions, nine to a word. For each further 512 it has a block: the rank
/// before it, the ranks within it of each 64, and a bit for each position.
fn rank(heap: &Heap, index: Address, position: u64) -> Option<u64> {
    const DIRECT: u64 = 54;
    const BLOCK_SIZE: usize = 80;
    let Some(position) = position.checked_sub(DIRECT) else {
        let ranks = heap.memory.u64(index.element(position / 9, 8))?;
        return Some(ranks >> (position % 9 * 7) & 0x7f);
    };
    let blocks = index.element(DIRECT / 9, 8);
    let block = heap.fields::<BLOCK_SIZE>(blocks.element(position / 512, BLOCK_SIZE as u64))?;
    let word = (position % 512 / 64) as usize;
    let before_word = (word.checked_sub(1)).map_or(0, |it| block.u64(8) >> (9 * it) & 0x1ff);
    let in_word = (block.u64(16 + 8 * word) << (63 - position % 64)).count_ones();
    Some(u64::from(block.u32(0)) + before_word + u64::from(in_word))
}
