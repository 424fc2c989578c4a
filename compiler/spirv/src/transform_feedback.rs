//! A rule of Vulkan's for transform feedback that the validator does not check.

use rspirv::spirv::{Capability, Decoration, Op, StorageClass};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Module;

impl Module<'_> {
    /// The byte offset of an output variable that captures components of under 32 bits.
    pub fn find_narrow_captured_output(&self) -> Option<usize> {
        self.declared_capabilities().find(|&each| each == Capability::TransformFeedback)?;
        let offset = Decoration::Offset as u32;
        // Types that hold such components, and those that hold them in a member with `Offset`.
        let (mut narrow, mut captured) = (FxHashSet::default(), FxHashSet::default());
        let mut decorated_variables = FxHashSet::default();
        let mut decorated_members = FxHashMap::<u32, Vec<usize>>::default();
        for instruction in &self.instructions {
            let word = |index| instruction.word(index);
            let (is_narrow, is_captured) = match instruction.op() {
                Some(Op::Decorate) if word(2) == offset => {
                    decorated_variables.insert(word(1));
                    continue;
                }
                Some(Op::MemberDecorate) if word(3) == offset => {
                    decorated_members.entry(word(1)).or_default().push(word(2) as usize);
                    continue;
                }
                Some(Op::TypeInt | Op::TypeFloat) => (word(2) < 32, false),
                Some(Op::TypeVector | Op::TypeMatrix | Op::TypeArray) => {
                    (narrow.contains(&word(2)), captured.contains(&word(2)))
                }
                Some(Op::TypePointer) => (narrow.contains(&word(3)), captured.contains(&word(3))),
                Some(Op::TypeStruct) => {
                    let mut decorated = decorated_members.get(&word(1)).into_iter().flatten();
                    (
                        instruction.words.iter().skip(2).any(|member| narrow.contains(member)),
                        decorated.any(|index| narrow.contains(&word(2 + index))),
                    )
                }
                Some(Op::Variable)
                    if word(3) == StorageClass::Output as u32
                        && (captured.contains(&word(1))
                            || narrow.contains(&word(1))
                                && decorated_variables.contains(&word(2))) =>
                {
                    return Some(instruction.offset);
                }
                _ => continue,
            };
            narrow.extend(is_narrow.then_some(word(1)));
            captured.extend(is_captured.then_some(word(1)));
        }
        None
    }
}
