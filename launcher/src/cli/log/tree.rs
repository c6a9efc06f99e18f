//! Which command started which.

use std::collections::HashMap;

use doberman_log::{Entry, Event};

pub struct Node<'a> {
    pub exec: &'a Entry,
    pub depth: usize,
    /// The secret reads and refusals of this process.
    pub deeds: Vec<&'a Entry>,
}

/// Every exec, each followed by its descendants. An exec in the same process counts as a child.
pub fn grow(entries: &[Entry], is_deed: impl Fn(&Event) -> bool) -> Vec<Node<'_>> {
    let (mut nodes, mut children, mut roots) = (Vec::new(), Vec::<Vec<usize>>::new(), Vec::new());
    // By pid: its latest node with its parent's pid, and deeds that were logged before any exec.
    let mut latest = HashMap::<u32, (usize, u32)>::new();
    let mut early = HashMap::<u32, Vec<&Entry>>::new();
    for entry in entries {
        let actor = match &entry.event {
            Event::Exec {
                pid,
                parent,
                refused,
                ..
            } => {
                let same = latest.get(pid).filter(|(_, earlier)| earlier == parent);
                let above = same.or_else(|| latest.get(parent)).map(|(above, _)| *above);
                above
                    .map_or(&mut roots, |above| &mut children[above])
                    .push(nodes.len());
                if !refused {
                    latest.insert(*pid, (nodes.len(), *parent));
                }
                nodes.push(Some((entry, early.remove(pid).unwrap_or_default())));
                children.push(Vec::new());
                None
            }
            Event::Read { pid, .. } => *pid,
            Event::Egress(egress) => egress.process.pid,
            _ => None,
        };
        if let Some(pid) = actor.filter(|_| is_deed(&entry.event)) {
            match latest.get(&pid).and_then(|(node, _)| nodes[*node].as_mut()) {
                Some((_, deeds)) => deeds.push(entry),
                None => early.entry(pid).or_default().push(entry),
            }
        }
    }
    // Without recursion: the guest decides how deep this goes.
    let mut pending: Vec<_> = roots.into_iter().rev().map(|root| (root, 0)).collect();
    let mut ordered = Vec::new();
    while let Some((node, depth)) = pending.pop() {
        pending.extend(children[node].iter().rev().map(|child| (*child, depth + 1)));
        ordered.extend(
            nodes[node]
                .take()
                .map(|(exec, deeds)| Node { exec, depth, deeds }),
        );
    }
    ordered
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn children_follow_their_parent_also_when_a_pid_is_used_again() {
        let exec = |pid, parent| Event::Exec {
            argv: Vec::new(),
            pid,
            parent,
            refused: false,
        };
        let events = [
            exec(2, 1),
            exec(3, 2),
            exec(4, 2),
            exec(5, 3),
            Event::read("a", 6),
            exec(6, 4),
            exec(3, 4),
            exec(3, 4),
        ];
        let entries: Vec<_> = (0..)
            .zip(events)
            .map(|(seq, event)| Entry {
                seq,
                time: String::new(),
                event,
            })
            .collect();
        let tree: Vec<_> = grow(&entries, |_| true)
            .iter()
            .map(|node| (node.exec.seq, node.depth, node.deeds.len()))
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
