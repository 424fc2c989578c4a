//! Removes explicit layout from the types of variables that must not have it.
//!
//! glslang 12 reuses a buffer's array type, with its `ArrayStride`, for shared and local
//! variables of the same element type and length. Current validators reject that.

use rspirv::spirv::{Decoration, Op, StorageClass};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::module::HEADER_WORDS;
use crate::{Instruction, Module};

const LAYOUT_DECORATIONS: [Decoration; 5] = [
    Decoration::ArrayStride,
    Decoration::Offset,
    Decoration::MatrixStride,
    Decoration::RowMajor,
    Decoration::ColMajor,
];

struct Rewriter<'a> {
    module: &'a Module<'a>,
    words: Vec<u32>,
    /// For each type that has explicit layout, and each constant of one: its copy without.
    copies: FxHashMap<u32, u32>,
    /// Pointer types that now point to a copy, and the pointee that they had.
    retyped_pointers: FxHashMap<u32, u32>,
    /// The initializers of variables whose storage class forbids layout.
    initializers: FxHashSet<u32>,
}

impl Module<'_> {
    /// Returns `None` if the module needs no change, or if its version lacks `OpCopyLogical` and
    /// the change would need that.
    pub fn remove_invalid_layouts(&self) -> Option<Vec<u32>> {
        let laid_out = self.collect_laid_out_types();
        let is_invalid_pointer = |pointer: &Instruction| {
            self.forbids_layout(pointer.word(2)) && laid_out.contains(&pointer.word(3))
        };
        self.all(Op::TypePointer).find(is_invalid_pointer)?;
        let mut rewriter = Rewriter {
            module: self,
            words: self.words.get(..HEADER_WORDS)?.into(),
            copies: FxHashMap::default(),
            retyped_pointers: FxHashMap::default(),
            initializers: (self.all(Op::Variable))
                .filter(|variable| self.forbids_layout(variable.word(3)))
                .filter_map(|variable| variable.words.get(4).copied())
                .collect(),
        };
        for &instruction in &self.instructions {
            match instruction.op() {
                Some(Op::TypePointer) if is_invalid_pointer(&instruction) => {
                    let pointee = rewriter.copy_declaration(instruction.word(3), &laid_out)?;
                    rewriter.retyped_pointers.insert(instruction.word(1), instruction.word(3));
                    rewriter.emit(
                        Op::TypePointer,
                        &[instruction.word(1), instruction.word(2), pointee],
                    );
                }
                _ => rewriter.rewrite(instruction, &laid_out)?,
            }
        }
        Some(rewriter.words)
    }

    fn forbids_layout(&self, class: u32) -> bool {
        match StorageClass::from_u32(class) {
            Some(StorageClass::Function | StorageClass::Private) => self.version() > (1, 4),
            Some(StorageClass::Workgroup) => {
                let capabilities = crate::capabilities(self.words);
                !capabilities.iter().any(|name| name == "WorkgroupMemoryExplicitLayoutKHR")
            }
            _ => false,
        }
    }

    /// The arrays and structs that have a layout decoration at any depth.
    fn collect_laid_out_types(&self) -> FxHashSet<u32> {
        let is_layout = |word| LAYOUT_DECORATIONS.iter().any(|&each| each as u32 == word);
        let (mut decorated, mut types) = (FxHashSet::default(), FxHashSet::default());
        for instruction in &self.instructions {
            let id = instruction.word(1);
            match instruction.op() {
                Some(Op::Decorate) if is_layout(instruction.word(2)) => _ = decorated.insert(id),
                Some(Op::MemberDecorate) if is_layout(instruction.word(3)) => {
                    _ = decorated.insert(id)
                }
                Some(Op::TypeArray | Op::TypeStruct)
                    if decorated.contains(&id)
                        || instruction.words.iter().skip(2).any(|part| types.contains(part)) =>
                {
                    types.insert(id);
                }
                _ => {}
            }
        }
        types
    }
}

impl Rewriter<'_> {
    fn allocate_id(&mut self) -> u32 {
        self.words[3] += 1;
        self.words[3] - 1
    }

    fn emit(&mut self, op: Op, operands: &[u32]) {
        self.words.push((operands.len() as u32 + 1) << 16 | op as u32);
        self.words.extend(operands);
    }

    /// Declares a type or a constant again without layout, if it has any, and returns its id.
    fn copy_declaration(&mut self, id: u32, laid_out: &FxHashSet<u32>) -> Option<u32> {
        let declaration = self.module.definition(id)?;
        // This word is a type's own id, and a constant's type.
        if !laid_out.contains(&declaration.word(1)) {
            return Some(id);
        }
        if let Some(&copy) = self.copies.get(&id) {
            return Some(copy);
        }
        let copy = self.allocate_id();
        let copy_operand = |&operand: &u32| {
            if operand == id { Some(copy) } else { self.copy_declaration(operand, laid_out) }
        };
        let operands =
            declaration.words[1..].iter().map(copy_operand).collect::<Option<Vec<_>>>()?;
        self.emit(declaration.op()?, &operands);
        self.copies.insert(id, copy);
        Some(copy)
    }

    /// The copy of the type that `pointer` pointed to, if it was retyped.
    fn find_new_pointee(&self, pointer: u32) -> Option<u32> {
        let original = self.retyped_pointers.get(&self.module.definition(pointer)?.word(1))?;
        self.copies.get(original).copied()
    }

    fn rewrite(&mut self, instruction: Instruction, laid_out: &FxHashSet<u32>) -> Option<()> {
        let mut operands = instruction.words[1..].to_vec();
        let has_logical_copy = self.module.version() >= (1, 4);
        let new_pointee = |index| self.find_new_pointee(instruction.word(index));
        match instruction.op() {
            Some(Op::Load) if let Some(ty) = new_pointee(3) => {
                has_logical_copy.then_some(())?;
                (operands[0], operands[1]) = (ty, self.allocate_id());
                self.emit(Op::Load, &operands);
                self.emit(
                    Op::CopyLogical,
                    &[instruction.word(1), instruction.word(2), operands[1]],
                );
            }
            Some(Op::Store) if let Some(ty) = new_pointee(1) => {
                has_logical_copy.then_some(())?;
                operands[1] = self.allocate_id();
                self.emit(Op::CopyLogical, &[ty, operands[1], instruction.word(2)]);
                self.emit(Op::Store, &operands);
            }
            Some(Op::Variable) if operands.len() > 3 && new_pointee(2).is_some() => {
                operands[3] = *self.copies.get(&operands[3])?;
                self.emit(Op::Variable, &operands);
            }
            _ => self.words.extend(instruction.words),
        }
        // An initializer's copy must be declared outside any function.
        if let Some(id) = instruction.result().filter(|id| self.initializers.contains(id)) {
            self.copy_declaration(id, laid_out)?;
        }
        Some(())
    }
}
