//! The synthetic addresses that the DNS stub has given out. A name keeps its address for the whole run, also
//! when the proxy is started anew.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use crate::cage::net::SYNTHETIC;
use crate::policy::Host;

#[derive(Default)]
pub struct Names {
    hosts: Vec<Arc<Host>>,
    addresses: HashMap<Arc<Host>, Ipv4Addr>,
}

impl Names {
    pub fn address_of(&mut self, host: &Host) -> Option<Ipv4Addr> {
        if let Some(address) = self.addresses.get(host) {
            return Some(*address);
        }
        let number = u16::try_from(self.hosts.len() + 1).ok()?;
        let (host, address) = (
            Arc::new(host.clone()),
            Ipv4Addr::from_bits(SYNTHETIC.to_bits() + u32::from(number)),
        );
        self.hosts.push(host.clone());
        self.addresses.insert(host, address);
        Some(address)
    }

    pub fn host_at(&self, address: Ipv4Addr) -> Option<Host> {
        let index = address.to_bits().checked_sub(SYNTHETIC.to_bits() + 1)?;
        self.hosts.get(index as usize).map(|host| Host::clone(host))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_address_and_the_range_is_never_left() {
        let mut names = Names::default();
        let host = |number: u32| Host::Name(format!("h{number}.test"));
        let given: Vec<_> = (0..70_000)
            .map_while(|n| names.address_of(&host(n)))
            .collect();
        assert_eq!(given.last(), Some(&Ipv4Addr::new(127, 78, 255, 255)));
        assert_eq!(names.address_of(&host(7)), Some(given[7]));
        assert_eq!(names.host_at(given[7]), Some(host(7)));
        assert_eq!(names.host_at(SYNTHETIC), None);
    }
}
