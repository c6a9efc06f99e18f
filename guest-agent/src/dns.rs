//! Answers every DNS query inside the guest, with an address that stands for the name.
//!
//! No query leaves the guest. The relay turns the address back into the name.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, PoisonError};

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use tokio::net::UdpSocket;

use crate::network::AGENT_ADDRESS;

/// In the range that RFC 2544 keeps off the internet, above the agent's own address.
const FIRST_ADDRESS: u32 = Ipv4Addr::new(198, 18, 1, 0).to_bits();
/// Bounds the agent's memory; further names fail to resolve.
const MAX_NAMES: usize = 1 << 15;
const TIME_TO_LIVE: u32 = 3600;

#[derive(Clone, Default)]
pub struct Names(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    addresses: HashMap<Arc<str>, Ipv4Addr>,
    names: Vec<Arc<str>>,
}

impl Names {
    /// From now on `name` stands for the guest itself.
    pub fn add_own(&self, name: &str) {
        let mut table = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        table.addresses.insert(name.into(), AGENT_ADDRESS);
    }

    /// The name that `address` stands for, if it stands for one.
    pub fn host(&self, address: Ipv4Addr) -> Option<String> {
        let table = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let name = table
            .names
            .get(address.to_bits().wrapping_sub(FIRST_ADDRESS) as usize);
        name.map(ToString::to_string)
    }

    pub async fn serve(self, socket: UdpSocket) {
        let mut query = [0; 1500];
        loop {
            if let Ok((length, client)) = socket.recv_from(&mut query).await
                && let Some(answer) = query.get(..length).and_then(|query| self.answer(query))
            {
                let _ = socket.send_to(&answer, client).await;
            }
        }
    }

    fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Message::from_vec(query).ok()?;
        let question = query.queries.first()?;
        let mut answer = Message::response(query.metadata.id, query.metadata.op_code);
        answer.metadata.recursion_desired = query.metadata.recursion_desired;
        answer.metadata.recursion_available = true;
        answer.add_query(question.clone());
        // Every other type exists and is empty, which sends clients to IPv4 without delay.
        if question.query_type == RecordType::A {
            match self.address(question.name.to_ascii().trim_end_matches('.')) {
                Some(address) => {
                    answer.add_answer(Record::from_rdata(
                        question.name.clone(),
                        TIME_TO_LIVE,
                        RData::A(address.into()),
                    ));
                }
                None => answer.metadata.response_code = ResponseCode::ServFail,
            }
        }
        answer.to_vec().ok()
    }

    /// Letter case is kept: the gate looks for secrets in the name as it was typed.
    fn address(&self, name: &str) -> Option<Ipv4Addr> {
        if name
            .rsplit('.')
            .next()
            .is_some_and(|last| last.eq_ignore_ascii_case("localhost"))
        {
            return Some(Ipv4Addr::LOCALHOST);
        }
        let mut table = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = table.addresses.get(name) {
            return Some(*known);
        }
        let index = Some(table.names.len()).filter(|index| *index < MAX_NAMES)?;
        let (name, address) = (
            Arc::<str>::from(name),
            Ipv4Addr::from_bits(FIRST_ADDRESS + u32::try_from(index).ok()?),
        );
        table.names.push(name.clone());
        table.addresses.insert(name, address);
        Some(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_stands_for_one_name() {
        let names = Names::default();
        let [one, two] = ["one.test", "two.test"].map(|name| names.address(name).unwrap());
        assert_eq!(
            [one, two].map(|it| names.host(it).unwrap()),
            ["one.test", "two.test"]
        );
        assert_eq!(names.address("one.test"), Some(one));
        assert_eq!(names.host(Ipv4Addr::new(192, 0, 2, 1)), None);
        assert_eq!(names.address("app.localhost"), Some(Ipv4Addr::LOCALHOST));
    }

    #[test]
    fn the_table_is_bounded_and_keeps_what_it_has() {
        let names = Names::default();
        assert_eq!(
            (0..=MAX_NAMES)
                .filter_map(|index| names.address(&format!("{index}.test")))
                .count(),
            MAX_NAMES
        );
        assert!(names.address("0.test").is_some());
    }
}
