//! Where V8 keeps things, from the `v8dbg_` constants in its file.
//!
//! The constants leave some fields out. Those are placed by their neighbours, and checked by their types when
//! they are read.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::builtins::Blob;
use super::translation::operand_counts;
use crate::elf::Elf;
use crate::reader::Recognised;

/// From that of Node.js 20. The encoding of V8's tables is not published, and a later one may differ.
const VERSIONS: Range<[u32; 2]> = [11, 3]..[15, 0];
const FIRST_WITH_MAGLEV: [u32; 2] = [12, 0];
const BYTECODE_SIZES: &str = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";
/// Bytecodes have three widths of operand, and are numbered by a byte.
const MAX_BYTECODE_SIZES: u64 = 3 * 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    pub(super) blob: Blob,
    pub(super) types: Types,
    pub(super) function: FunctionLayout,
    pub(super) code: CodeLayout,
    pub(super) bytecode: BytecodeLayout,
    pub(super) deoptimization: DeoptimizationLayout,
    /// V8 14 gave each entry of a source position table a second flag.
    pub(super) has_breakable_flag: bool,
    pub(super) regexp_frame: u8,
    pub(super) wasm_frame: Option<u8>,
}

/// Instance types.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Types {
    pub shared_function: u16,
    /// From V8 13, what deoptimization data has in place of a `SharedFunctionInfo`.
    pub shared_function_wrapper: Option<u16>,
    pub scope_info: u16,
    pub script: u16,
    pub debug_info: u16,
    pub code: u16,
    pub bytecode: u16,
    pub interpreter_data: u16,
    /// That of V8's tables: `ByteArray`, and later `TrustedByteArray`.
    pub byte_arrays: [u16; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct FunctionLayout {
    /// In a `JSFunction`.
    pub shared: u8,
    /// These three are in a `SharedFunctionInfo`.
    pub scope_info: u8,
    pub script: u8,
    pub literal_id: u8,
    /// These three are indices in a `ScopeInfo`. Its positions have been before its locals since V8 12.9.
    pub local_count: u8,
    pub first_local: u8,
    pub has_fixed_positions: bool,
    /// These four are in a `Script`.
    pub source: u8,
    pub file: u8,
    pub line_offset: u8,
    pub script_id: u8,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct CodeLayout {
    /// The size of what an `InstructionStream` has before its instructions. The others are in a `Code`.
    pub header: u8,
    /// Sparkplug's code has its bytecode here, and the others their deoptimization data.
    pub data: u8,
    /// Sparkplug's code has offsets in its bytecode here, and the others source positions.
    pub table: u8,
    pub stream: u8,
    pub flags: u8,
    pub size: u8,
    pub metadata_size: u8,
    pub kind_mask: u8,
    /// Every later kind is optimised JavaScript.
    pub baseline_kind: u8,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct BytecodeLayout {
    pub positions: u8,
    pub header: u8,
    /// Of each bytecode, for each width of operand. Empty if the file has been stripped of the symbol.
    pub sizes: Vec<u8>,
}

/// Indices in `DeoptimizationData`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct DeoptimizationLayout {
    pub literals: u8,
    pub id: u8,
    pub function: u8,
    pub inlinings: u8,
    /// Of each opcode in a translation. Empty where there is no Maglev.
    pub operand_counts: Vec<u8>,
}

/// By name, without `v8dbg_`.
struct Constants<'a>(BTreeMap<&'a str, i32>);

impl<'a> Constants<'a> {
    fn read(elf: &Elf<'a>) -> Self {
        let constant = |(name, _)| {
            let name = str::from_utf8(name).ok()?;
            let short = name.strip_prefix("v8dbg_")?;
            Some((short, i32::from_le_bytes(elf.variable(name)?)))
        };
        Self(elf.symbols().filter_map(constant).collect())
    }

    fn get<T: TryFrom<i32>>(&self, name: &str) -> Option<T> {
        T::try_from(*self.0.get(name)?).ok()
    }

    /// Names end in a C++ type, which changes from version to version.
    fn starting(&self, start: &str) -> Option<i32> {
        let found = self.0.iter().find(|(name, _)| name.starts_with(start));
        found.map(|(_, &value)| value)
    }

    fn field(&self, class: &str, field: &str) -> Option<u8> {
        (self
            .starting(&format!("class_{class}__{field}__"))?
            .try_into())
        .ok()
    }

    fn instance_type(&self, class: &str) -> Option<u16> {
        self.starting(&format!("type_{class}__"))?.try_into().ok()
    }

    /// Whether words, strings and frames are as the reader takes them to be. With compressed pointers, as in
    /// Electron, they are not.
    fn are_usual(&self) -> bool {
        let exact = [
            ("TaggedSize", 8),
            ("SmiShiftSize", 31),
            ("HeapObjectTag", 1),
            ("FirstNonstringType", 0x80),
            ("OneByteStringTag", 8),
            ("ConsStringTag", 1),
            ("ExternalStringTag", 2),
            ("SlicedStringTag", 3),
            ("ThinStringTag", 5),
            ("off_fp_context", -8),
            ("off_fp_function", -16),
            ("off_fp_bytecode_array", -32),
            ("off_fp_bytecode_offset", -40),
        ];
        let fields = [
            ("Map", "instance_type", 12),
            ("String", "length", 12),
            ("SeqOneByteString", "chars", 16),
            ("FixedArray", "data", 16),
        ];
        (exact.iter()).all(|&(name, value)| self.get(name) == Some(value))
            && (fields.iter()).all(|&(class, field, at)| self.field(class, field) == Some(at))
    }

    fn types(&self) -> Option<Types> {
        let byte_array = self.instance_type("ByteArray")?;
        let trusted = self.instance_type("TrustedByteArray");
        Some(Types {
            shared_function: self.instance_type("SharedFunctionInfo")?,
            shared_function_wrapper: self.instance_type("SharedFunctionInfoWrapper"),
            scope_info: self.instance_type("ScopeInfo")?,
            script: self.instance_type("Script")?,
            debug_info: self.instance_type("DebugInfo")?,
            code: self.instance_type("Code")?,
            bytecode: self.instance_type("BytecodeArray")?,
            interpreter_data: self.instance_type("InterpreterData")?,
            byte_arrays: [byte_array, trusted.unwrap_or(byte_array)],
        })
    }

    fn function(&self) -> Option<FunctionLayout> {
        let shared = |field| self.field("SharedFunctionInfo", field);
        let local_count: u8 = self.get("scopeinfo_idx_ncontextlocals")?;
        let first_local: u8 = self.get("scopeinfo_idx_first_vars")?;
        let file = self.field("Script", "name")?;
        Some(FunctionLayout {
            shared: self.field("JSFunction", "shared")?,
            scope_info: shared("name_or_scope_info")?,
            script: shared("script").or(shared("script_or_debug_info"))?,
            literal_id: shared("flags")?.checked_add(4)?,
            local_count,
            first_local,
            has_fixed_positions: first_local.checked_sub(local_count)? > 1,
            source: self.field("Script", "source")?,
            file,
            line_offset: file.checked_add(8)?,
            script_id: self.field("Script", "line_ends")?.checked_add(8)?,
        })
    }

    fn code(&self) -> Option<CodeLayout> {
        let code = |field| self.field("Code", field);
        // V8 11 names the tables but not what follows them, and later versions do the opposite.
        let table = code("source_position_table").or_else(|| code("wrapper")?.checked_sub(8))?;
        let stream = code("instruction_stream").or(table.checked_add(8))?;
        let flags = code("flags").or(stream.checked_add(16))?;
        let size = code("instruction_size").or(flags.checked_add(8))?;
        (self.get("CodeKindFieldShift") == Some(0)).then_some(CodeLayout {
            header: self.field("InstructionStream", "instruction_start")?,
            data: table.checked_sub(8)?,
            table,
            stream,
            flags,
            size,
            metadata_size: size.checked_add(4)?,
            kind_mask: self.get("CodeKindFieldMask")?,
            baseline_kind: self.get("CodeKindBaseline")?,
        })
    }

    fn bytecode(&self, elf: &Elf) -> Option<BytecodeLayout> {
        let sizes = elf.symbol(BYTECODE_SIZES).and_then(|symbol| {
            let length = usize::try_from(symbol.size.min(MAX_BYTECODE_SIZES)).ok()?;
            elf.bytes(symbol.address)?.get(..length)
        });
        Some(BytecodeLayout {
            // Without a wrapper, it follows the length, the constant pool and the handlers.
            positions: (self.field("BytecodeArray", "wrapper").unwrap_or(24)).checked_add(8)?,
            header: self.field("BytecodeArray", "data")?,
            sizes: sizes.unwrap_or_default().to_vec(),
        })
    }

    fn deoptimization(&self, operand_counts: Vec<u8>) -> Option<DeoptimizationLayout> {
        let index = |name| self.get(&format!("DeoptimizationData{name}Index"));
        let id: u8 = index("OptimizationId")?;
        Some(DeoptimizationLayout {
            literals: index("LiteralArray")?,
            id,
            // Its constant has had three names.
            function: id.checked_add(1)?,
            inlinings: index("InliningPositions")?,
            operand_counts,
        })
    }
}

fn describe(elf: &Elf, version: [u32; 2]) -> Option<Description> {
    let constants = Constants::read(elf);
    (VERSIONS.contains(&version) && constants.are_usual()).then_some(())?;
    let operand_counts = (version >= FIRST_WITH_MAGLEV).then(|| operand_counts(elf));
    Some(Description {
        blob: Blob::find(elf)?,
        types: constants.types()?,
        function: constants.function()?,
        code: constants.code()?,
        bytecode: constants.bytecode(elf)?,
        deoptimization: constants.deoptimization(operand_counts.flatten().unwrap_or_default())?,
        has_breakable_flag: version >= [14, 0],
        regexp_frame: constants.get("frametype_IrregexpFrame")?,
        wasm_frame: constants.get("frametype_WasmFrame"),
    })
}

pub(crate) fn recognise(elf: &Elf) -> Recognised<Description> {
    let part = |name| {
        let bytes = elf.variable(&format!("_ZN2v88internal7Version6{name}_E"))?;
        Some(u32::from_le_bytes(bytes))
    };
    match ["major", "minor", "build"].map(part) {
        [Some(major), Some(minor), Some(build)] => Recognised {
            name: format!("V8 {major}.{minor}.{build}"),
            description: describe(elf, [major, minor]),
        },
        _ => Recognised {
            name: "V8".into(),
            description: None,
        },
    }
}
