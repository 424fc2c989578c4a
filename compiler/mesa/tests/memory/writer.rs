//! Lays a shader out in a synthetic address space, as Mesa would build it.

use std::collections::HashMap;

use nirscope_mesa::Memory;
use nirscope_nir::{BaseType, BlockId, Body, DerefKind, Dominance, Flow, FunctionId, Instr, Jump};
use nirscope_nir::{Op, Opaque, Role, Shader, Tables, TypeId, TypeKind};

use crate::types::{ELEMENT_SIZE, SyntheticTypes};

const OBJECT_SIZE: u64 = 1 << 32;

/// Object `n` is at `n * OBJECT_SIZE`, from 1. What is not written reads as zero, and addresses
/// outside any object are unmapped.
pub struct Heap<'a> {
    pub types: &'a SyntheticTypes,
    words: HashMap<u64, u64>,
    /// By name: `shader`, `xfb_info`, `f`, `f.impl`, `b0`, `%5` (the instruction), `#5` (by its
    /// index), `&v`, `&v.initializer`. With several functions, `b0` is the last one's.
    objects: HashMap<String, u64>,
    object_count: u64,
}

impl Memory for Heap<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let is_mapped = (1..=self.object_count).contains(&(address / OBJECT_SIZE));
        is_mapped.then(|| self.words.get(&address).copied().unwrap_or(0))
    }
}

impl<'a> Heap<'a> {
    pub fn new(types: &'a SyntheticTypes, shader: &Shader, tables: &Tables) -> Self {
        let mut heap =
            Self { types, words: HashMap::new(), objects: HashMap::new(), object_count: 0 };
        heap.write_shader(shader, tables);
        heap
    }

    pub fn find_object(&self, name: &str) -> Option<u64> {
        self.objects.get(name).copied()
    }

    pub fn write_word(&mut self, address: u64, value: u64) {
        self.words.insert(address, value);
    }

    fn allocate(&mut self, name: impl Into<String>) -> u64 {
        self.object_count += 1;
        self.objects.insert(name.into(), self.object_count * OBJECT_SIZE);
        self.object_count * OBJECT_SIZE
    }

    fn get_address(&self, base: u64, ty: &str, path: &str) -> u64 {
        self.types.get_field(ty, path).address(base)
    }

    fn write_members(&mut self, base: u64, ty: &str, members: &[(&str, u64)]) {
        for &(path, value) in members {
            self.write_word(self.get_address(base, ty, path), value);
        }
    }

    fn write_words(&mut self, start: u64, words: impl IntoIterator<Item = u64>) -> u64 {
        self.words.extend((start..).step_by(8).zip(words));
        start
    }

    fn allocate_words(&mut self, words: impl IntoIterator<Item = u64>) -> u64 {
        let start = self.allocate("");
        self.write_words(start, words)
    }

    fn allocate_string(&mut self, text: &str) -> u64 {
        let pack = |chunk: &[u8]| chunk.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        self.allocate_words(text.as_bytes().chunks(8).map(pack))
    }

    /// Makes member `path` of the `ty` at `base` an `exec_list` of `items`, which are `item_type`s.
    fn write_list(&mut self, base: u64, [ty, path, item_type]: [&str; 3], items: &[u64]) {
        let list = self.get_address(base, ty, path);
        let mut nodes = vec![self.get_address(list, "exec_list", "head_sentinel")];
        nodes.extend(items.iter().map(|&item| self.get_address(item, item_type, "node")));
        nodes.push(self.get_address(list, "exec_list", "tail_sentinel"));
        self.link_nodes("exec_node", &nodes);
    }

    fn link_nodes(&mut self, ty: &str, nodes: &[u64]) {
        for &[previous, next] in nodes.array_windows() {
            self.write_members(previous, ty, &[("next", next)]);
            self.write_members(next, ty, &[("prev", previous)]);
        }
    }

    fn write_shader(&mut self, shader: &Shader, tables: &Tables) {
        let base = self.allocate("shader");
        let stage = shader.get_stage_name().expect("a stage");
        let stage = self.types.get_enumerator("mesa_shader_stage", stage);
        let info =
            [("info.stage", stage), ("info.min_subgroup_size", 1), ("info.max_subgroup_size", 128)];
        self.write_members(base, "nir_shader", &info);
        let xfb_info = self.allocate("xfb_info");
        let counts = [("buffers_written", 1), ("streams_written", 1), ("output_count", 1)];
        self.write_members(xfb_info, "nir_xfb_info", &counts);

        (0..shader.types.len()).for_each(|index| self.write_type(shader, TypeId::new(index)));
        let mut variables: HashMap<Option<FunctionId>, Vec<u64>> = HashMap::new();
        for variable in &shader.variables {
            let name = variable.name.as_deref().expect("a name");
            let (address, ty) = (self.allocate(format!("&{name}")), variable.ty.expect("a type"));
            let initializer = variable.initializer.as_deref().map_or(0, |mut values| {
                self.write_constant(shader, ty, &mut values, format!("&{name}.initializer"))
            });
            let members = [
                ("name", self.allocate_string(name)),
                ("type", self.get_type(ty)),
                ("data.mode", variable.mode.into()),
                ("constant_initializer", initializer),
            ];
            self.write_members(address, "nir_variable", &members);
            variables.entry(variable.owner).or_default().push(address);
        }
        self.write_list(
            base,
            ["nir_shader", "variables", "nir_variable"],
            variables.entry(None).or_default(),
        );

        let mut functions = Vec::new();
        for (id, body) in shader.bodies() {
            let name = &shader[id].name;
            let (function, address) = (self.allocate(name), self.allocate(format!("{name}.impl")));
            let members = [
                ("name", self.allocate_string(name)),
                ("impl", address),
                ("is_entrypoint", shader[id].is_entrypoint.into()),
            ];
            self.write_members(function, "nir_function", &members);
            self.write_members(
                address,
                "nir_function_impl",
                &[("function", function), ("structured", 1)],
            );
            let locals = variables.entry(Some(id)).or_default();
            self.write_list(address, ["nir_function_impl", "locals", "nir_variable"], locals);
            BodyWriter { heap: self, shader, tables, body, uses: HashMap::new() }
                .write_body(address);
            functions.push(function);
        }
        self.write_list(base, ["nir_shader", "functions", "nir_function"], &functions);
    }

    fn get_type(&self, id: TypeId) -> u64 {
        self.objects[&format!("type {}", id.0)]
    }

    fn write_type(&mut self, shader: &Shader, id: TypeId) {
        let address = self.allocate(format!("type {}", id.0));
        let (base, mut members) = match shader[id].kind {
            TypeKind::Numeric { scalar, rows, columns } => {
                let base = match scalar.base {
                    BaseType::Float => "FLOAT",
                    BaseType::Int => "INT",
                    BaseType::Bool => "BOOL",
                    _ => "UINT",
                };
                (base, vec![("vector_elements", rows.into()), ("matrix_columns", columns.into())])
            }
            TypeKind::Array { element, length } => {
                ("ARRAY", vec![("fields.array", self.get_type(element)), ("length", length.into())])
            }
            TypeKind::Struct(ref members) => {
                let first = self.allocate("");
                for (member, at) in members.iter().zip((first..).step_by(ELEMENT_SIZE as usize)) {
                    let name = self.allocate_string(&member.name);
                    self.write_members(
                        at,
                        "glsl_struct_field",
                        &[("name", name), ("type", self.get_type(member.ty))],
                    );
                }
                ("STRUCT", vec![("fields.structure", first), ("length", members.len() as u64)])
            }
            TypeKind::Opaque(Opaque::Sampler) => ("SAMPLER", Vec::new()),
            TypeKind::Opaque(Opaque::Texture) => ("TEXTURE", Vec::new()),
            TypeKind::Opaque(_) => ("IMAGE", Vec::new()),
        };
        members.push(("base_type", self.types.get_enumerator("glsl_base_type", base)));
        members.push(("name_id", self.allocate_string(&shader[id].name)));
        self.write_members(address, "glsl_type", &members);
    }

    /// Writes a vector, or an array of constants, from the start of `values`.
    fn write_constant(
        &mut self,
        shader: &Shader,
        ty: TypeId,
        values: &mut &[u64],
        name: String,
    ) -> u64 {
        let address = self.allocate(&name);
        if let TypeKind::Array { element, length } = shader[ty].kind {
            let write =
                |index| self.write_constant(shader, element, values, format!("{name}[{index}]"));
            let elements = Vec::from_iter((0..length).map(write));
            let members =
                [("elements", self.allocate_words(elements)), ("num_elements", length.into())];
            self.write_members(address, "nir_constant", &members);
        } else {
            let count = usize::from(shader[ty].shape().expect("a vector").components);
            let components = values.split_off(..count).expect("enough values");
            self.write_words(
                self.get_address(address, "nir_constant", "values"),
                components.to_vec(),
            );
        }
        address
    }
}

struct BodyWriter<'a, 'b> {
    heap: &'a mut Heap<'b>,
    shader: &'a Shader,
    tables: &'a Tables,
    body: &'a Body,
    /// The `use_link`s of each def.
    uses: HashMap<u64, Vec<u64>>,
}

impl BodyWriter<'_, '_> {
    /// Writes correct metadata, and leaves it unclaimed.
    fn write_body(mut self, address: u64) {
        let body = self.body;
        body.block_ids().for_each(|block| _ = self.heap.allocate(block.to_string()));
        for (index, instr) in body.instrs.iter().enumerate() {
            let at = self.heap.allocate(format!("#{index}"));
            self.heap.objects.extend(instr.def.map(|def| (format!("%{}", def.number), at)));
        }
        let dominance = Dominance::new(body);
        body.block_ids().for_each(|block| self.write_block(address, block, &dominance));
        let mut flow = body.flow.as_slice();
        self.write_cf_list(address, ["nir_function_impl", "body"], &mut flow);
        let end_block = self.get_block(body.end_block());
        self.heap.write_members(end_block, "nir_cf_node", &[("parent", address)]);
        let numbers = body.instrs.iter().filter_map(|instr| Some(u64::from(instr.def?.number) + 1));
        let members = [
            ("end_block", end_block),
            ("num_blocks", body.end_block().0.into()),
            ("ssa_alloc", numbers.max().unwrap_or(0)),
        ];
        self.heap.write_members(address, "nir_function_impl", &members);
        for index in (0..body.instrs.len()).filter(|&index| body.instrs[index].def.is_some()) {
            let def = self.get_def(index);
            let head = self.heap.get_address(def, "nir_def", "uses");
            let links = [vec![head], self.uses.remove(&def).unwrap_or_default(), vec![head]];
            self.heap.link_nodes("list_head", &links.concat());
        }
    }

    fn get_block(&self, block: BlockId) -> u64 {
        self.heap.objects[&block.to_string()]
    }

    fn get_instr(&self, index: usize) -> u64 {
        self.heap.objects[&format!("#{index}")]
    }

    fn get_def(&self, index: usize) -> u64 {
        self.heap.get_address(self.get_instr(index), get_kind(&self.body.instrs[index]).1, "def")
    }

    /// Writes the nodes at the start of `flow`, and consumes the marker that ends them.
    fn write_cf_list(
        &mut self,
        parent: u64,
        [ty, path]: [&str; 2],
        flow: &mut &[Flow],
    ) -> Option<Flow> {
        let mut nodes = Vec::new();
        let marker = loop {
            let (node, kind) = match flow.split_off_first().copied() {
                Some(Flow::Block(block)) => (self.get_block(block), "block"),
                Some(Flow::If { condition, .. }) => {
                    let node = self.heap.allocate("if");
                    let src = self.heap.get_address(node, "nir_if", "condition");
                    self.write_src(src, condition.index(), node | 1);
                    self.write_cf_list(node, ["nir_if", "then_list"], flow);
                    self.write_cf_list(node, ["nir_if", "else_list"], flow);
                    (node, "if")
                }
                Some(Flow::Loop) => {
                    let node = self.heap.allocate("loop");
                    let continues = self.write_cf_list(node, ["nir_loop", "body"], flow)
                        == Some(Flow::Continue);
                    let mut empty: &[Flow] = &[];
                    self.write_cf_list(
                        node,
                        ["nir_loop", "continue_list"],
                        if continues { flow } else { &mut empty },
                    );
                    (node, "loop")
                }
                marker => break marker,
            };
            let kind = self.heap.types.get_enumerator("nir_cf_node_type", kind);
            self.heap.write_members(node, "nir_cf_node", &[("type", kind), ("parent", parent)]);
            nodes.push(node);
        };
        self.heap.write_list(parent, [ty, path, "nir_cf_node"], &nodes);
        marker
    }

    fn write_block(&mut self, function: u64, id: BlockId, dominance: &Dominance) {
        let (body, address) = (self.body, self.get_block(id));
        let block = &body[id];
        let predecessors =
            Vec::from_iter(block.predecessors.iter().map(|&from| self.get_block(from)));
        let is_child = |&other: &BlockId| {
            other != body.end_block() && dominance.immediate_dominator(other) == Some(id)
        };
        // Each block takes two indices besides those of its instructions.
        let start_ip = u64::from(block.instrs.start + 2 * id.0);
        let members = [
            ("impl", function),
            ("index", id.0.into()),
            ("predecessors.size", 8 * predecessors.len() as u64),
            ("predecessors.data", self.heap.allocate_words(predecessors)),
            ("imm_dom", dominance.immediate_dominator(id).map_or(0, |to| self.get_block(to))),
            ("num_dom_children", body.block_ids().filter(is_child).count() as u64),
            ("start_ip", start_ip),
            ("end_ip", start_ip + block.instrs.len() as u64 + 1),
        ];
        self.heap.write_members(address, "nir_block", &members);
        let successors = block.successors.map(|to| to.map_or(0, |to| self.get_block(to)));
        self.heap
            .write_words(self.heap.get_address(address, "nir_block", "successors"), successors);
        let instrs = Vec::from_iter(block.instrs.range().map(|index| self.get_instr(index)));
        self.heap.write_list(address, ["nir_block", "instr_list", "nir_instr"], &instrs);
        for ((index, instr), ip) in block.instrs.range().zip(instrs).zip(start_ip + 1..) {
            self.heap.write_members(instr, "nir_instr", &[("block", address), ("index", ip)]);
            self.write_instr(index);
        }
    }

    fn write_src(&mut self, src: u64, value: usize, parent: u64) {
        let def = self.get_def(value);
        self.heap.write_members(src, "nir_src", &[("ssa", def), ("_parent", parent)]);
        self.uses.entry(def).or_default().push(self.heap.get_address(src, "nir_src", "use_link"));
    }

    fn write_instr(&mut self, index: usize) {
        let (instr, address, types) =
            (&self.body.instrs[index], self.get_instr(index), self.heap.types);
        let (kind, ty) = get_kind(instr);
        self.heap.write_members(
            address,
            "nir_instr",
            &[("type", types.get_enumerator("nir_instr_type", kind))],
        );
        if let Some(def) = instr.def {
            let members = [
                ("parent_instr", address),
                ("index", def.number.into()),
                ("num_components", def.shape.components.into()),
                ("bit_size", def.shape.bits.into()),
            ];
            self.heap.write_members(self.get_def(index), "nir_def", &members);
        }
        let members = self.get_members(instr);
        self.heap.write_members(address, ty, &members);
        let immediates = if instr.op == Op::Const { "value" } else { "const_index" };
        if !instr.immediates.is_empty() {
            let start = types.get_field(ty, immediates).address(address);
            self.heap.write_words(start, self.body.immediates(instr).to_vec());
        }

        let mut phi_sources = Vec::new();
        for (operand, src) in self.body.srcs(instr).iter().enumerate() {
            let get_element = || types.get_field(ty, "src").element(operand).address(address);
            let at = match (src.role, &instr.op) {
                (Role::Swizzle(swizzle), _) => {
                    let words: [u64; 2] = bytemuck::cast(swizzle);
                    self.heap.write_words(
                        self.heap.get_address(get_element(), "nir_alu_src", "swizzle"),
                        words,
                    );
                    self.heap.get_address(get_element(), "nir_alu_src", "src")
                }
                (Role::Phi(from), _) => {
                    let (source, from) =
                        (self.heap.allocate(""), self.get_block(from.expect("a block")));
                    self.heap.write_members(source, "nir_phi_src", &[("pred", from)]);
                    phi_sources.push(source);
                    self.heap.get_address(source, "nir_phi_src", "src")
                }
                (Role::Tex(kind), _) => {
                    let array =
                        members.iter().find(|member| member.0 == "src").expect("an array").1;
                    let source = array + operand as u64 * ELEMENT_SIZE;
                    self.heap.write_members(source, "nir_tex_src", &[("src_type", kind.into())]);
                    self.heap.get_address(source, "nir_tex_src", "src")
                }
                (_, Op::Deref(_)) => {
                    self.heap.get_address(address, ty, ["parent", "arr.index"][operand])
                }
                _ => get_element(),
            };
            self.write_src(at, src.value.index(), address);
        }
        if instr.op == Op::Phi {
            self.heap.write_list(address, [ty, "srcs", "nir_phi_src"], &phi_sources);
        }
    }

    fn get_members(&mut self, instr: &Instr) -> Vec<(&'static str, u64)> {
        let types = self.heap.types;
        match instr.op {
            Op::Alu { opcode, flags } => {
                vec![("op", opcode.into()), ("fp_math_ctrl", flags.float_controls.into())]
            }
            Op::Intrinsic { opcode, components } => {
                vec![("intrinsic", opcode.into()), ("num_components", components.into())]
            }
            Op::Jump(Jump::Return | Jump::Halt | Jump::Abort | Jump::Break | Jump::Continue) => {
                let name = nirscope_nir::print::op_name(self.tables, &instr.op);
                vec![("type", types.get_enumerator("nir_jump_type", &name))]
            }
            Op::Deref(deref) => {
                let (kind, member) = match deref.kind {
                    DerefKind::Var(id) => {
                        let name = self.shader[id].name.as_deref().expect("a name");
                        ("var", ("var", self.heap.objects[&format!("&{name}")]))
                    }
                    DerefKind::Struct(index) => ("struct", ("strct.index", index.into())),
                    DerefKind::Array => ("array", ("var", 0)),
                    kind => panic!("the writer does not support {kind:?}"),
                };
                let ty = self.heap.get_type(deref.ty.expect("a type"));
                let kind = types.get_enumerator("nir_deref_type", kind);
                vec![("deref_type", kind), ("modes", deref.modes.into()), ("type", ty), member]
            }
            Op::Tex(ref tex) => vec![
                ("op", tex.opcode.into()),
                ("sampler_dim", tex.dim.into()),
                ("dest_type", tex.dest_type.raw().into()),
                ("coord_components", tex.coord_components.into()),
                ("num_srcs", instr.srcs.len() as u64),
                ("src", self.heap.allocate("")),
            ],
            _ => Vec::new(),
        }
    }
}

/// Returns an instruction's `nir_instr_type` and its C type.
fn get_kind(instr: &Instr) -> (&'static str, &'static str) {
    match instr.op {
        Op::Alu { .. } => ("alu", "nir_alu_instr"),
        Op::Const => ("load_const", "nir_load_const_instr"),
        Op::Deref(_) => ("deref", "nir_deref_instr"),
        Op::Intrinsic { .. } => ("intrinsic", "nir_intrinsic_instr"),
        Op::Jump(_) => ("jump", "nir_jump_instr"),
        Op::Phi => ("phi", "nir_phi_instr"),
        Op::Tex(_) => ("tex", "nir_tex_instr"),
        Op::Undef => ("undef", "nir_undef_instr"),
        ref op => panic!("the writer does not support {op:?}"),
    }
}
