//! Mesa's `exec_list`.

use super::{Corrupt, Result};
use crate::Memory;
use crate::layout::Layout;

pub struct List {
    head: u64,
    node: u64,
    tail: u64,
}

impl List {
    pub fn new(layout: &Layout, list: u64) -> Self {
        let head = layout.exec_list.head.address(list);
        Self { head, node: head, tail: layout.exec_list.tail.address(list) }
    }

    /// Checking each back link also ends any other cycle, since one node of it has two that lead to
    /// it.
    #[inline(always)]
    pub fn next(&mut self, layout: &Layout, memory: &impl Memory) -> Result<Option<u64>> {
        let next = layout.exec_node.next.pointer(memory, self.node)?;
        if layout.exec_node.prev.pointer(memory, next)? != self.node {
            return Err(Corrupt::Nonsense("a list's forward and backward links disagree"));
        }
        if next == self.head {
            return Err(Corrupt::Nonsense("a list runs in a circle"));
        }
        self.node = next;
        Ok((next != self.tail).then_some(next))
    }

    pub fn is_sound(layout: &Layout, memory: &impl Memory, list: u64) -> bool {
        let mut list = Self::new(layout, list);
        let node = &layout.exec_node;
        node.prev.get(memory, list.node) == Ok(0)
            && node.next.get(memory, list.tail) == Ok(0)
            && node.next.flag(memory, list.node) == Ok(true)
            && list.next(layout, memory).is_ok()
    }
}
