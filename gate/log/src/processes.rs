//! Which command started which.

use std::collections::HashMap;

use crate::event::{Entry, Event};
use crate::wording::Label;

/// One exec, in its place in the tree.
#[derive(Clone, Debug)]
pub struct ProcessNode<'log> {
    pub exec: &'log Entry,
    pub depth: usize,
    /// Its secret reads and refused requests, and its own exec if that was refused.
    pub alerts: Vec<&'log Entry>,
}

/// Every exec, each followed by its descendants. An exec in the same process counts as a child.
pub fn process_tree(entries: &[Entry]) -> Vec<ProcessNode<'_>> {
    let mut tree = Tree::default();
    for entry in entries {
        let label = Label::of(&entry.event);
        if let Event::Exec { pid, parent, .. } = entry.event {
            tree.add_exec(entry, pid, parent);
        } else if label == Label::SecretRead || label.is_refusal() {
            tree.add_alert(entry);
        }
    }
    tree.depth_first()
}

/// A node is known by its index in `nodes`.
#[derive(Default)]
struct Tree<'log> {
    nodes: Vec<ProcessNode<'log>>,
    /// By the parent's index. The roots are under none.
    children: HashMap<Option<usize>, Vec<usize>>,
    /// What each pid ran last.
    running: HashMap<u32, Running>,
    /// Execs are reported in batches, so one may be logged after what its process did.
    alerts_before_exec: HashMap<u32, Vec<&'log Entry>>,
}

struct Running {
    node: usize,
    parent_pid: u32,
}

impl<'log> Tree<'log> {
    fn add_exec(&mut self, exec: &'log Entry, pid: u32, parent_pid: u32) {
        let node = self.nodes.len();
        let parent = self.parent_of(pid, parent_pid);
        self.children.entry(parent).or_default().push(node);

        let mut alerts = self.alerts_before_exec.remove(&pid).unwrap_or_default();
        if Label::of(&exec.event) == Label::RefusedExec {
            alerts.insert(0, exec);
        } else {
            self.running.insert(pid, Running { node, parent_pid });
        }
        let depth = parent.map_or(0, |parent| self.nodes[parent].depth + 1);
        self.nodes.push(ProcessNode {
            exec,
            depth,
            alerts,
        });
    }

    /// A known pid with another parent is a new process, which was given that number again.
    fn parent_of(&self, pid: u32, parent_pid: u32) -> Option<usize> {
        if let Some(earlier) = self.running.get(&pid)
            && earlier.parent_pid == parent_pid
        {
            return Some(earlier.node);
        }
        self.running.get(&parent_pid).map(|parent| parent.node)
    }

    fn add_alert(&mut self, alert: &'log Entry) {
        let Some(pid) = alert.event.actor() else {
            return;
        };
        match self.running.get(&pid) {
            Some(running) => self.nodes[running.node].alerts.push(alert),
            None => self.alerts_before_exec.entry(pid).or_default().push(alert),
        }
    }

    /// Without recursion: the guest decides how deep the tree is.
    fn depth_first(&self) -> Vec<ProcessNode<'log>> {
        let last_child_first = |parent| self.children.get(&parent).into_iter().flatten().rev();
        let mut pending: Vec<usize> = last_child_first(None).copied().collect();
        let mut ordered = Vec::new();
        while let Some(node) = pending.pop() {
            ordered.push(self.nodes[node].clone());
            pending.extend(last_child_first(Some(node)));
        }
        ordered
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Access;

    #[test]
    fn children_follow_their_parent_also_when_a_pid_is_used_again() {
        let exec = |pid, parent| Event::Exec {
            argv: Vec::new(),
            pid,
            parent,
            refused: false,
        };
        let secret_read = Event::Read {
            path: ".env".to_owned(),
            pid: Some(6),
            program: None,
            secret: Some(Access::Granted),
        };
        let events = [
            exec(2, 1),
            exec(3, 2),
            exec(4, 2),
            exec(5, 3),
            secret_read,
            exec(6, 4),
            exec(3, 4),
            exec(3, 4),
            Event::read("ordinary", 6),
        ];
        let entries: Vec<_> = (0..)
            .zip(events)
            .map(|(seq, event)| Entry {
                seq,
                time: String::new(),
                event,
            })
            .collect();
        let tree: Vec<_> = process_tree(&entries)
            .iter()
            .map(|node| (node.exec.seq, node.depth, node.alerts.len()))
            .collect();
        assert_eq!(
            tree,
            [
                (0, 0, 0),
                (1, 1, 0),
                (3, 2, 0),
                (2, 1, 0),
                (5, 2, 1),
                (6, 2, 0),
                (7, 3, 0)
            ]
        );
    }
}
