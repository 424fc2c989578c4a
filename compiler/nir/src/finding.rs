//! One broken rule, as data.

use crate::{BlockId, FunctionId, InstrId, VarId};

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub rule: Rule,
    pub site: Site,
    /// The operand at fault, if it is not the instruction as a whole.
    pub operand: Option<usize>,
    /// The values involved, the offending one first. They belong to the site's function.
    pub values: Vec<InstrId>,
    /// A whole sentence in the user's terms, without its full stop.
    pub message: String,
    pub expected: String,
    pub actual: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Site {
    Shader,
    Variable(VarId),
    Function(FunctionId),
    Block(FunctionId, BlockId),
    /// The `if` that follows this block.
    If(FunctionId, BlockId),
    Instr(FunctionId, InstrId),
}

macro_rules! rules {
    ($($variant:ident $name:literal,)*) => {
        /// A rule's name is part of a failure's signature, so it never changes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Rule {
            $($variant,)*
        }

        impl Rule {
            pub const ALL: &[Rule] = &[$(Rule::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Rule::$variant => $name,)*
                }
            }
        }
    };
}

rules! {
    Dominance "dominance",
    UndefinedValue "undefined-value",
    DuplicateValue "duplicate-value",
    PhiSources "phi-sources",
    PhiPosition "phi-position",
    ControlFlow "control-flow",
    IfCondition "if-condition",
    Components "components",
    BitSize "bit-size",
    Swizzle "swizzle",
    Constant "constant",
    Opcode "opcode",
    DerefType "deref-type",
    DerefMode "deref-mode",
    Variable "variable",
    Texture "texture",
    Intrinsic "intrinsic",
    Call "call",
    UseList "use-list",
    BlockPointer "block-pointer",
    Metadata "metadata",
    CorruptMemory "corrupt-memory",
    BlockOrder "block-order",
    ContinueConstruct "continue-construct",
    FpMath "fp-math",
    Function "function",
    ImageAtomic "image-atomic",
    Initializer "initializer",
    IntrinsicIndex "intrinsic-index",
    IoSemantics "io-semantics",
    ShaderInfo "shader-info",
    TextureType "texture-type",
}

impl Rule {
    /// The rules that a correct driver may break between two of Mesa's validations: it changes a
    /// variable's mode first, for example, and its derefs a pass later.
    pub const TRANSIENT: [Rule; 14] = [
        Rule::BlockOrder,
        Rule::ContinueConstruct,
        Rule::DerefMode,
        Rule::DerefType,
        Rule::FpMath,
        Rule::Function,
        Rule::ImageAtomic,
        Rule::Initializer,
        Rule::IntrinsicIndex,
        Rule::IoSemantics,
        Rule::Metadata,
        Rule::ShaderInfo,
        Rule::TextureType,
        Rule::Variable,
    ];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|rule| rule.name() == name)
    }
}

impl Site {
    pub fn function(self) -> Option<FunctionId> {
        match self {
            Site::Shader | Site::Variable(_) => None,
            Site::Function(function)
            | Site::Block(function, _)
            | Site::If(function, _)
            | Site::Instr(function, _) => Some(function),
        }
    }
}

impl Finding {
    pub fn new(rule: Rule, site: Site, message: impl Into<String>) -> Self {
        Self {
            rule,
            site,
            operand: None,
            values: Vec::new(),
            message: message.into(),
            expected: String::new(),
            actual: String::new(),
        }
    }

    pub fn expected(&mut self, expected: impl ToString, actual: impl ToString) -> &mut Self {
        self.expected = expected.to_string();
        self.actual = actual.to_string();
        self
    }

    pub fn value(&mut self, value: InstrId) -> &mut Self {
        if !self.values.contains(&value) {
            self.values.push(value);
        }
        self
    }
}
