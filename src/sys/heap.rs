//! Asking for huge pages, where a page fault for each 4 KiB would be half of the work.

use std::hint::black_box;
use std::sync::Once;

const HUGE_PAGE: usize = 2 << 20;

/// Has the next 4 MiB that are allocated come from huge pages. It is only advice, and given once.
pub fn expect_growth() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // Once glibc has freed a block of this size, it keeps smaller ones in its heap.
        drop(black_box(Vec::<u8>::with_capacity(4 * HUGE_PAGE)));
        let mut room = Vec::<u8>::with_capacity(3 * HUGE_PAGE);
        let unaligned = room.as_ptr().align_offset(HUGE_PAGE);
        let aligned = room.as_mut_ptr().wrapping_add(unaligned);
        // SAFETY: the range lies in `room`, and this advice changes no content.
        unsafe { libc::madvise(aligned.cast(), 2 * HUGE_PAGE, libc::MADV_HUGEPAGE) };
        // What lies before it stays taken. It is never touched, and so costs no memory.
        room.shrink_to(unaligned);
        std::mem::forget(black_box(room));
    });
}
