//! Evaluates the DWARF expressions of call frame information, without allocating.

use gimli::{Encoding, EndianSlice, Format, LittleEndian, Operation};

use crate::registers::Context;
use crate::{End, VirtAddr};

const ENCODING: Encoding = Encoding {
    address_size: 8,
    format: Format::Dwarf32,
    version: 4,
};
/// Expressions can loop.
const MAX_OPERATIONS: usize = 1024;

/// Runs `expression`, with `initial` on its stack, in the frame that `context` describes.
pub(super) fn evaluate(
    expression: &[u8],
    initial: Option<u64>,
    context: &Context,
    mut read: impl FnMut(VirtAddr) -> Option<u64>,
) -> Result<u64, End> {
    let mut stack = Stack {
        values: [initial.unwrap_or(0); 32],
        length: initial.is_some().into(),
    };
    let mut rest = EndianSlice::new(expression, LittleEndian);
    for _ in 0..MAX_OPERATIONS {
        if rest.is_empty() {
            return stack.pop();
        }
        let register = |register: gimli::Register| {
            u8::try_from(register.0)
                .ok()
                .and_then(|number| context.get(number))
                .ok_or(End::BadFrame)
        };
        let jump = |rest: &EndianSlice<LittleEndian>, distance: i16| {
            let target = (expression.len() - rest.len()).checked_add_signed(distance.into());
            let bytes = target
                .and_then(|target| expression.get(target..))
                .ok_or(End::BadFrame)?;
            Ok(EndianSlice::new(bytes, LittleEndian))
        };
        let value = match Operation::parse(&mut rest, ENCODING).map_err(|_| End::BadFrame)? {
            Operation::UnsignedConstant { value } => value,
            Operation::SignedConstant { value } => value.cast_unsigned(),
            Operation::Register { register: number } => register(number)?,
            Operation::RegisterOffset {
                register: number,
                offset,
                ..
            } => register(number)?.wrapping_add_signed(offset),
            Operation::Deref {
                size: size @ 1..=8,
                space: false,
                ..
            } => read(VirtAddr(stack.pop()?)).ok_or(End::Unmapped)? & u64::MAX >> (64 - 8 * size),
            Operation::Pick { index } => stack.top(usize::from(index) + 1)?[0],
            Operation::Abs => stack.pop()?.cast_signed().unsigned_abs(),
            Operation::Neg => stack.pop()?.wrapping_neg(),
            Operation::Not => !stack.pop()?,
            Operation::PlusConstant { value } => stack.pop()?.wrapping_add(value),
            Operation::Nop => continue,
            Operation::Drop => {
                stack.pop()?;
                continue;
            }
            Operation::Swap => {
                stack.top(2)?.reverse();
                continue;
            }
            Operation::Rot => {
                stack.top(3)?.rotate_right(1);
                continue;
            }
            Operation::Skip { target } => {
                rest = jump(&rest, target)?;
                continue;
            }
            Operation::Bra { target } => {
                if stack.pop()? != 0 {
                    rest = jump(&rest, target)?;
                }
                continue;
            }
            operation => {
                let right = stack.pop()?;
                binary(&operation, stack.pop()?, right).ok_or(End::BadFrame)?
            }
        };
        *stack.values.get_mut(stack.length).ok_or(End::BadFrame)? = value;
        stack.length += 1;
    }
    Err(End::BadFrame)
}

fn binary(operation: &Operation<EndianSlice<LittleEndian>>, left: u64, right: u64) -> Option<u64> {
    let signed = (left.cast_signed(), right.cast_signed());
    let shift = u32::try_from(right).unwrap_or(u32::MAX);
    Some(match operation {
        Operation::And => left & right,
        Operation::Or => left | right,
        Operation::Xor => left ^ right,
        Operation::Plus => left.wrapping_add(right),
        Operation::Minus => left.wrapping_sub(right),
        Operation::Mul => left.wrapping_mul(right),
        Operation::Div => signed.0.checked_div(signed.1)?.cast_unsigned(),
        Operation::Mod => left.checked_rem(right)?,
        Operation::Shl => left.unbounded_shl(shift),
        Operation::Shr => left.unbounded_shr(shift),
        Operation::Shra => signed.0.unbounded_shr(shift).cast_unsigned(),
        Operation::Eq => (left == right).into(),
        Operation::Ne => (left != right).into(),
        Operation::Ge => (signed.0 >= signed.1).into(),
        Operation::Gt => (signed.0 > signed.1).into(),
        Operation::Le => (signed.0 <= signed.1).into(),
        Operation::Lt => (signed.0 < signed.1).into(),
        _ => return None,
    })
}

struct Stack {
    values: [u64; 32],
    length: usize,
}

impl Stack {
    fn top(&mut self, count: usize) -> Result<&mut [u64], End> {
        let start = self.length.checked_sub(count).ok_or(End::BadFrame)?;
        Ok(&mut self.values[start..self.length])
    }

    fn pop(&mut self) -> Result<u64, End> {
        let value = self.top(1)?[0];
        self.length -= 1;
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use gimli::constants::*;

    use super::*;
    use crate::registers::number::{RIP, RSP};

    fn run(operations: &[DwOp], ip: u64) -> Result<u64, End> {
        let mut context = Context::default();
        context.set(RSP, 0x1000);
        context.set(RIP, ip);
        let bytes: Vec<u8> = operations.iter().map(|operation| operation.0).collect();
        evaluate(&bytes, None, &context, |at| {
            (at.0 == 0x1008).then_some(0x1122_3344_5566_7788)
        })
    }

    #[test]
    fn the_plt_expression_depends_on_the_place_in_the_stub() {
        let plt = [
            DW_OP_breg7,
            DwOp(8),
            DW_OP_breg16,
            DwOp(0),
            DW_OP_lit15,
            DW_OP_and,
            DW_OP_lit11,
            DW_OP_ge,
            DW_OP_lit3,
            DW_OP_shl,
            DW_OP_plus,
        ];
        assert_eq!(run(&plt, 0x4026), Ok(0x1008));
        assert_eq!(run(&plt, 0x402b), Ok(0x1010));
    }

    #[test]
    fn memory_stack_operations_and_branches() {
        assert_eq!(
            run(&[DW_OP_breg7, DwOp(8), DW_OP_deref_size, DwOp(2)], 0),
            Ok(0x7788)
        );
        // 1 2 3 becomes 3 1 2.
        assert_eq!(
            run(
                &[
                    DW_OP_lit1,
                    DW_OP_lit2,
                    DW_OP_lit3,
                    DW_OP_rot,
                    DW_OP_drop,
                    DW_OP_minus
                ],
                0
            ),
            Ok(2)
        );
        assert_eq!(
            run(
                &[
                    DW_OP_lit7,
                    DW_OP_lit1,
                    DW_OP_bra,
                    DwOp(1),
                    DwOp(0),
                    DW_OP_neg
                ],
                0
            ),
            Ok(7)
        );
        assert_eq!(
            run(
                &[DW_OP_lit8, DW_OP_neg, DW_OP_lit2, DW_OP_div, DW_OP_abs],
                0
            ),
            Ok(4)
        );
    }

    #[test]
    fn faults_end_with_a_reason() {
        assert_eq!(run(&[DW_OP_lit0, DW_OP_deref], 0), Err(End::Unmapped));
        let endless = [DW_OP_skip, DwOp(0xfd), DwOp(0xff)];
        let unknown_register = [DW_OP_breg3, DwOp(0)];
        let by_zero = [DW_OP_lit1, DW_OP_lit0, DW_OP_div];
        for bad in [
            &endless[..],
            &unknown_register,
            &by_zero,
            &[DW_OP_plus],
            &[DW_OP_lit0; 33],
            &[],
        ] {
            assert_eq!(run(bad, 0), Err(End::BadFrame));
        }
    }
}
