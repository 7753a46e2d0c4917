//! The members, sizes and constants that the reader needs.

macro_rules! facts {
    (
        always { $($always:ident = $($name:literal)|+,)* }
        sometimes { $($sometimes:ident = $($other:literal)|+,)* }
    ) => {
        /// Something that HotSpot publishes.
        #[derive(Clone, Copy)]
        pub(super) enum Fact { $($always,)* $($sometimes,)* }

        impl Fact {
            pub const ALL: &[Self] = &[$(Self::$always,)* $(Self::$sometimes,)*];
            const ALWAYS: &[Self] = &[$(Self::$always,)*];

            /// What it is called in one version or another.
            pub fn names(self) -> &'static [&'static str] {
                match self {
                    $(Self::$always => &[$($name),+],)*
                    $(Self::$sometimes => &[$($other),+],)*
                }
            }
        }
    };
}

facts! {
    always {
        Heaps = "CodeCache::_heaps",
        ArrayLength = "GrowableArrayBase::_len",
        ArrayData = "GrowableArray<int>::_data",
        HeapMemory = "CodeHeap::_memory",
        HeapSegmentMap = "CodeHeap::_segmap",
        HeapSegmentShift = "CodeHeap::_log2_segment_size",
        SpaceLow = "VirtualSpace::_low_boundary",
        SpaceHigh = "VirtualSpace::_high_boundary",
        BlockIsUsed = "HeapBlock::Header::_used",
        SizeOfBlock = "HeapBlock",
        BlobName = "CodeBlob::_name",
        BlobSize = "CodeBlob::_size",
        BlobHeaderSize = "CodeBlob::_header_size",
        BlobFrameComplete = "CodeBlob::_frame_complete_offset",
        BlobFrameSize = "CodeBlob::_frame_size",
        BlobData = "CodeBlob::_data_offset",
        BlobCode = "CodeBlob::_code_begin" | "CodeBlob::_code_offset",
        SizeOfNmethod = "nmethod",
        NmethodMethod = "nmethod::_method" | "CompiledMethod::_method",
        NmethodId = "nmethod::_compile_id",
        NmethodOsrEntry = "nmethod::_osr_entry_point",
        NmethodStubs = "nmethod::_stub_offset",
        NmethodOriginalPc = "nmethod::_orig_pc_offset",
        NmethodPcs = "nmethod::_scopes_pcs_offset",
        NmethodScopes = "CompiledMethod::_scopes_data_begin" | "nmethod::_scopes_data_offset",
        NmethodDeoptHandler = "CompiledMethod::_deopt_handler_begin"
            | "nmethod::_deopt_handler_offset"
            | "nmethod::_deopt_handler_entry_offset",
        SizeOfPcDesc = "PcDesc",
        PcOffset = "PcDesc::_pc_offset",
        PcScope = "PcDesc::_scope_decode_offset",
        MethodConst = "Method::_constMethod",
        SizeOfConstMethod = "ConstMethod",
        ConstPool = "ConstMethod::_constants",
        ConstFlags = "ConstMethod::_flags._flags" | "ConstMethod::_flags",
        ConstCodeSize = "ConstMethod::_code_size",
        ConstName = "ConstMethod::_name_index",
        ConstSize = "ConstMethod::_constMethod_size",
        HasLines = "ConstMethodFlags::_misc_has_linenumber_table"
            | "ConstMethod::_has_linenumber_table",
        SizeOfPool = "ConstantPool",
        PoolHolder = "ConstantPool::_pool_holder",
        PoolSourceFile = "ConstantPool::_source_file_name_index",
        ClassName = "Klass::_name",
        SymbolLength = "Symbol::_length",
        SymbolBody = "Symbol::_body",
        Interpreter = "AbstractInterpreter::_code",
        QueueBuffer = "StubQueue::_stub_buffer",
        CodeletSize = "InterpreterCodelet::_size",
        CodeletDescription = "InterpreterCodelet::_description",
        CodeletBytecode = "InterpreterCodelet::_bytecode",
        CallStubReturn = "StubRoutines::_call_stub_return_address",
    }
    sometimes {
        // Until 20.
        MethodFlags = "Method::_flags",
        IsHidden = "Method::_hidden",
        // Until 22, an nmethod holds its debugging information.
        NmethodDependencies = "nmethod::_dependencies_offset",
        // From 23 on, most of that is apart.
        NmethodImmutable = "nmethod::_immutable_data",
        // Until 24.
        NmethodMetadata = "nmethod::_metadata_offset",
        // From 25 on, the metadata is apart too, after the relocations.
        BlobMutable = "CodeBlob::_mutable_data",
        BlobRelocationSize = "CodeBlob::_relocation_size",
        // Until 25.
        NmethodHandleDeoptHandler = "CompiledMethod::_deopt_mh_handler_begin"
            | "nmethod::_deopt_mh_handler_offset",
    }
}

impl Fact {
    pub fn suffice(has: impl Fn(Self) -> bool) -> bool {
        Self::ALWAYS.iter().all(|&it| has(it))
            && (has(Self::NmethodImmutable) || has(Self::NmethodDependencies))
            && (has(Self::NmethodMetadata)
                || has(Self::BlobMutable) && has(Self::BlobRelocationSize))
    }
}
