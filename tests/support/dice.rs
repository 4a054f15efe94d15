//! Seeded choices.

/// SplitMix64: the same seed gives the same test everywhere.
pub struct Dice(pub u64);

impl Dice {
    /// These seeds, or only the one in `BLINDADO_TEST_SEED`.
    pub fn chosen(seeds: std::ops::Range<u64>) -> std::ops::Range<u64> {
        let one = std::env::var("BLINDADO_TEST_SEED").map(|seed| seed.parse().unwrap());
        one.map_or(seeds, |seed| seed..seed + 1)
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % limit
    }

    pub fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len() as u64) as usize]
    }
}
