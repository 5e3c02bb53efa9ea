/// A processor with vector instructions that the kernels are compiled for.
#[derive(Clone, Copy, Debug)]
pub struct Cpu(pub Arch);

impl Cpu {
    /// This processor, if it and the tensor suit the kernels.
    pub fn of<const D: usize>(x: &Tensor<D>) -> Option<Self> {
        let arch = Arch::new();
        let is_known = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
        (is_known && !matches!(arch, Arch::Scalar) && floats(x).is_some()).then_some(Self(arch))
    }

    /// Runs `work` as compiled for these instructions. That holds only for what is inlined into it,
    /// which is the reason for each `#[inline(always)]` here.
    #[inline(always)]
    fn run(self, work: impl WithSimd<Output = ()>) {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Arch::V4(avx512) => Simd::vectorize(avx512, work),
            #[cfg(target_arch = "x86_64")]
            Arch::V3(avx2) => Simd::vectorize(avx2, work),
            #[cfg(target_arch = "aarch64")]
            Arch::Neon(neon) => Simd::vectorize(neon, work),
            _ => unreachable!("no kernel for {}", std::any::type_name_of_val(&work)),
        }
    }
}

/// Runs plain loops, for which the compiler picks the vectors.
#[inline(always)]
fn vectorized(cpu: Cpu, work: impl FnOnce()) {
    cpu.run(work);
}

/// So many multiplications take about as long as handing them to another thread.
const WORTH_A_THREAD: usize = 1 << 20;

/// Does the jobs, on as many of Rayon's threads as their total `cost` in multiplications is worth.
fn share<J>(jobs: impl Iterator<Item = J> + Send, cost: usize, work: impl Fn(J) + Sync) {
    let queue = Mutex::new(jobs);
    let next = || queue.lock().ok()?.next();
    on_threads(cost / WORTH_A_THREAD, &|| std::iter::from_fn(next).for_each(&work));
}

fn on_threads(most: usize, work: &(dyn Fn() + Sync)) {
    if most < 2 {
        return work();
    }
    let busy = AtomicUsize::new(0);
    rayon::in_place_scope(|scope| {
        for _ in 1..most.min(rayon::current_num_threads()) {
            busy.fetch_add(1, Ordering::Relaxed);
            scope.spawn(|_| {
                work();
                rayon::spawn(|| stay_awake(&|| true));
                busy.fetch_sub(1, Ordering::Relaxed);
            });
        }
        work();
        stay_awake(&|| busy.load(Ordering::Relaxed) > 0);
    });
}

/// Waits for a moment, or until Rayon has work. Waking a thread can take as long as a small layer.
fn stay_awake(is_waiting: &dyn Fn() -> bool) {
    let end = Instant::now() + Duration::from_micros(200);
    while is_waiting() && Instant::now() < end && rayon::yield_now() != Some(rayon::Yield::Executed)
    {
        std::hint::spin_loop();
    }
}

/// Asks for memory to be brought into the cache: into the first level, or else into the second.
#[inline(always)]
fn prefetch<const IS_URGENT: bool>(_address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: Every x86-64 processor has the instruction, and it faults at no address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        if IS_URGENT {
            _mm_prefetch::<_MM_HINT_T0>(_address.cast());
        } else {
            _mm_prefetch::<_MM_HINT_T1>(_address.cast());
        }
    }
}

/// The elements in a line of the cache.
const LINE: usize = 16;

/// The elements in one job, where each costs little.
const CHUNK: usize = 1 << 14;
