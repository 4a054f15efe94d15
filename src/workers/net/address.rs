//! Which addresses belong to the public internet, after IANA's special-purpose registries.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const SPECIAL_V4: [([u8; 4], u32, &str); 16] = [
    ([0, 0, 0, 0], 8, "unspecified"),
    ([10, 0, 0, 0], 8, "private"),
    ([100, 64, 0, 0], 10, "carrier-private"),
    ([127, 0, 0, 0], 8, "loopback"),
    // Azure's platform service has a public number, but is the machine's own host.
    ([168, 63, 129, 16], 32, "cloud metadata"),
    ([169, 254, 0, 0], 16, "link-local"),
    ([172, 16, 0, 0], 12, "private"),
    ([192, 0, 0, 0], 24, "reserved"),
    ([192, 0, 2, 0], 24, "reserved"),
    ([192, 88, 99, 0], 24, "reserved"),
    ([192, 168, 0, 0], 16, "private"),
    ([198, 18, 0, 0], 15, "reserved"),
    ([198, 51, 100, 0], 24, "reserved"),
    ([203, 0, 113, 0], 24, "reserved"),
    ([224, 0, 0, 0], 4, "multicast"),
    ([240, 0, 0, 0], 4, "reserved"),
];

/// The kind of an address that is not public.
pub fn special(address: IpAddr) -> Option<&'static str> {
    match address.to_canonical() {
        IpAddr::V4(address) => special_v4(address),
        IpAddr::V6(address) => special_v6(address),
    }
}

fn special_v4(address: Ipv4Addr) -> Option<&'static str> {
    SPECIAL_V4.iter().find_map(|&(start, bits, kind)| {
        let differing = address.to_bits() ^ u32::from_be_bytes(start);
        (differing.leading_zeros() >= bits).then_some(kind)
    })
}

fn special_v6(address: Ipv6Addr) -> Option<&'static str> {
    let embedded = |high: u16, low: u16| {
        special_v4(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)))
    };
    match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 1] => Some("loopback"),
        // NAT64 and 6to4 lead to the IPv4 address that they hold.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
        // Protocol assignments, Teredo among them, and documentation.
        [0x2001, 0..0x200 | 0xdb8, ..] | [0x3fff, 0..0x1000, ..] => Some("reserved"),
        // ISATAP.
        [0x2000..0x4000, _, _, _, 0 | 0x200, 0x5efe, high, low] => embedded(high, low),
        [0x2000..0x4000, ..] => None,
        [0xfc00..0xfe00, ..] => Some("private"),
        [0xfe80..0xfec0, ..] => Some("link-local"),
        _ => Some("reserved"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn special_ranges_are_known_to_their_edges() {
        let refused = "0.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.78.0.1 169.254.169.254 \
            168.63.129.16 172.16.0.0 172.31.255.255 192.0.0.192 192.168.0.1 198.19.255.255 224.0.0.1 \
            255.255.255.255 :: ::1 ::8.8.8.8 ::ffff:0:808:808 64:ff9b:1::1 100::1 2001::1 2001:db8::1 \
            3fff::1 5f00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
        let public = "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 \
            198.20.0.0 223.255.255.255 2001:200::1 2606:4700::1";
        for (addresses, is_special) in [(refused, true), (public, false)] {
            for address in addresses.split(' ') {
                assert_eq!(
                    special(address.parse().unwrap()).is_some(),
                    is_special,
                    "{address}"
                );
            }
        }
    }

    proptest! {
        #[test]
        fn an_embedded_address_is_judged_as_itself(bits: u32) {
            let (high, low) = (bits >> 16, bits & 0xffff);
            for form in ["::ffff:@", "64:ff9b::@", "2002:@::1", "2600::5efe:@"] {
                let address = form.replace('@', &format!("{high:x}:{low:x}"));
                prop_assert_eq!(special(address.parse().unwrap()), special_v4(bits.into()));
            }
        }
    }
}
