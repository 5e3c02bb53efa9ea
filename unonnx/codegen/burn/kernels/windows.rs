/// How a window slides along one axis.
#[derive(Clone, Copy)]
struct Axis {
    input: usize,
    output: usize,
    kernel: usize,
    stride: usize,
    dilation: usize,
    before: usize,
}

impl Axis {
    /// None if the window doesn't fit.
    fn new(input: usize, window: [usize; 3], [before, after]: [usize; 2]) -> Option<Self> {
        let [kernel, stride, dilation] = window;
        let room = (before + input + after).checked_sub((kernel - 1) * dilation + 1)?;
        Some(Self { input, output: room / stride + 1, kernel, stride, dilation, before })
    }

    /// The positions, a stride apart, that the windows reach.
    fn reach(self) -> usize {
        self.output + (self.kernel - 1) * self.dilation / self.stride
    }

    /// Those positions that are no padding if they start at `phase`, and the input at the first.
    fn inside(self, phase: usize) -> (Range<usize>, usize) {
        let position = |at: usize| at.saturating_sub(phase).div_ceil(self.stride).min(self.reach());
        let inside = position(self.before)..position(self.before + self.input);
        let first = (inside.start * self.stride + phase).saturating_sub(self.before);
        (inside, first)
    }
}

/// A layout of one channel in which each tap of the window reads one unbroken run, so that the
/// image can be treated as a single long row.
///
/// The channel is padded, and with a stride it is dealt out to several planes. Results get the rows
/// of those planes too, which are `pitch` long, and are cropped afterwards.
struct Window {
    down: Axis,
    across: Axis,
    pitch: usize,
    /// The row and the column of the padded channel at which each plane starts.
    phases: Vec<(usize, usize)>,
    /// Where each tap's run starts.
    taps: Vec<usize>,
    /// The elements of all planes.
    size: usize,
}

impl Window {
    fn new(down: Axis, across: Axis) -> Self {
        let (pitch, plane) = (across.reach(), across.reach() * down.reach());
        let (mut phases, mut taps) = (Vec::new(), Vec::new());
        for y in (0..down.kernel).map(|tap| tap * down.dilation) {
            for x in (0..across.kernel).map(|tap| tap * across.dilation) {
                let phase = (y % down.stride, x % across.stride);
                let at = phases.iter().position(|known| *known == phase).unwrap_or(phases.len());
                if at == phases.len() {
                    phases.push(phase);
                }
                taps.push(at * plane + y / down.stride * pitch + x / across.stride);
            }
        }
        Self { down, across, pitch, size: phases.len() * plane, phases, taps }
    }

    /// The length of a tap's run.
    fn run(&self) -> usize {
        (self.down.output - 1) * self.pitch + self.across.output
    }

    /// Copies a channel into planes that already hold the padding.
    fn lay_out(&self, channel: &[f32], planes: &mut [f32]) {
        let Self { down, across, pitch, .. } = *self;
        for (plane, &(y, x)) in planes.chunks_mut(pitch * down.reach()).zip(&self.phases) {
            let ((rows, top), (columns, left)) = (down.inside(y), across.inside(x));
            for (step, row) in rows.enumerate().filter(|_| !columns.is_empty()) {
                let source = &channel[(top + step * down.stride) * across.input + left..];
                let target = &mut plane[row * pitch..][columns.clone()];
                if across.stride == 1 {
                    target.copy_from_slice(&source[..target.len()]);
                } else {
                    for (at, element) in target.iter_mut().enumerate() {
                        *element = source[at * across.stride];
                    }
                }
            }
        }
    }
}

/// What a window's taps read, in channels that are laid out for it. There is a row for each tap.
struct Taps<'a> {
    planes: &'a [f32],
    starts: &'a [usize],
}

impl Rows for Taps<'_> {
    fn row<'a>(&'a self, at: usize, columns: Range<usize>, _: &'a mut [f32]) -> &'a [f32] {
        &self.planes[self.starts[at]..][columns]
    }
}

fn paddings(padding: &PaddingConfig2d) -> Option<[[usize; 2]; 2]> {
    match *padding {
        PaddingConfig2d::Explicit(top, left, bottom, right) => Some([[top, bottom], [left, right]]),
        PaddingConfig2d::Valid => Some([[0; 2]; 2]),
        PaddingConfig2d::Same => None,
    }
}

pub fn conv1d(cpu: Cpu, layer: &Conv1d, x: &Tensor<3>) -> Option<Tensor<3>> {
    let ([batch, channels, length], [filters, depth, kernel]) = (x.dims(), layer.weight.dims());
    let padding = match layer.padding {
        PaddingConfig1d::Explicit(left, right) => [left, right],
        PaddingConfig1d::Valid => [0; 2],
        PaddingConfig1d::Same => return None,
    };
    let across = Axis::new(length, [kernel, layer.stride, layer.dilation], padding)?;
    let window = Window::new(Axis::new(1, [1; 3], [0; 2])?, across);
    let (x, weight) = (in_order(x)?, in_order(&layer.weight.val())?);
    let bias = bias_of(&layer.bias, filters).filter(|_| channels == depth * layer.groups)?;
    let y = convolve(cpu, &window, x.storage(), weight.storage(), &bias, layer.groups)?;
    Some(tensor_of(y, [batch, filters, across.output]))
}

pub fn conv2d(cpu: Cpu, layer: &Conv2d, x: &Tensor<4>) -> Option<Tensor<4>> {
    let ([batch, channels, size @ ..], [filters, depth, kernel @ ..]) =
        (x.dims(), layer.weight.dims());
    let padding = paddings(&layer.padding)?;
    let axis = |i| Axis::new(size[i], [kernel[i], layer.stride[i], layer.dilation[i]], padding[i]);
    let window = Window::new(axis(0)?, axis(1)?);
    let (x, weight) = (in_order(x)?, in_order(&layer.weight.val())?);
    let bias = bias_of(&layer.bias, filters).filter(|_| channels == depth * layer.groups)?;
    let y = convolve(cpu, &window, x.storage(), weight.storage(), &bias, layer.groups)?;
    Some(tensor_of(y, [batch, filters, window.down.output, window.across.output]))
}

fn convolve(
    cpu: Cpu,
    window: &Window,
    x: &[f32],
    weight: &[f32],
    bias: &[f32],
    groups: usize,
) -> Option<Vec<f32>> {
    let Window { down, across, pitch, .. } = *window;
    let (area, depth) = (down.input * across.input, weight.len() / bias.len());
    let (channels, filters) = (depth / window.taps.len(), bias.len() / groups);
    if (channels, filters) == (1, 1) {
        let filter = |channel: usize| (&weight[channel % groups * depth..], bias[channel % groups]);
        return Some(slide(cpu, window, x, 0.0, filter, |sum, x, weight| x.mul_add(weight, sum)));
    }
    // Flex is faster where most of a run would be cropped, or most of a vector empty.
    if window.run() > 3 * down.output * across.output || window.run() < 4 {
        return None;
    }

    let is_laid_out = [down, across].iter().all(|a| a.stride == 1 && a.reach() == a.input);
    let mut copy = vec![0.0; if is_laid_out { 0 } else { x.len() / area * window.size }];
    let jobs = x.chunks(area).zip(copy.chunks_mut(window.size));
    share(jobs, 16 * x.len() * usize::from(!is_laid_out), |(x, planes)| window.lay_out(x, planes));
    let mut starts = Vec::with_capacity(depth);
    for channel in 0..channels {
        starts.extend(window.taps.iter().map(|tap| channel * window.size + tap));
    }
    let inputs = if is_laid_out { x } else { &copy }.chunks(channels * window.size);
    let inputs: Vec<_> = inputs.map(|planes| Taps { planes, starts: &starts }).collect();

    let length = down.output * pitch;
    let mut y = Vec::with_capacity(inputs.len() * filters * length);
    for &bias in bias.iter().cycle().take(inputs.len() * filters) {
        y.resize(y.len() + length, bias);
    }
    let mut products = Vec::new();
    for (at, (right, y)) in inputs.iter().zip(y.chunks_mut(filters * length)).enumerate() {
        let left = Matrix { elements: &weight[at % groups * filters * depth..], stride: depth };
        let sums = y.chunks_mut(length).collect();
        products.push(Product { left, right, depth, columns: 0..window.run(), sums });
    }
    multiply(cpu, products);

    if pitch > across.output {
        let height = y.len() / pitch;
        for row in 1..height {
            y.copy_within(row * pitch..row * pitch + across.output, row * across.output);
        }
        y.truncate(height * across.output);
    }
    Some(y)
}

pub fn max_pool2d(cpu: Cpu, layer: &MaxPool2d, x: &Tensor<4>) -> Option<Tensor<4>> {
    let ([batch, channels, size @ ..], padding) = (x.dims(), paddings(&layer.padding)?);
    let axis = |i: usize| {
        let ([before, after], stride) = (padding[i], layer.stride[i]);
        let after = if layer.ceil_mode { after + stride - 1 } else { after };
        let window = [layer.kernel_size[i], stride, layer.dilation[i]];
        let mut axis = Axis::new(size[i], window, [before, after])?;
        // Rounding up adds no window that would start beyond the input.
        axis.output -=
            usize::from(layer.ceil_mode && (axis.output - 1) * stride >= before + size[i]);
        Some(axis)
    };
    let (window, x) = (Window::new(axis(0)?, axis(1)?), in_order(x)?);
    let unused = vec![0.0; window.taps.len()];
    let larger = |most, x: f32, _| if x > most || x.is_nan() { x } else { most };
    let lowest = f32::NEG_INFINITY;
    let y = slide(cpu, &window, x.storage(), lowest, |_| (&unused, lowest), larger);
    Some(tensor_of(y, [batch, channels, window.down.output, window.across.output]))
}

/// Slides a window over each channel on its own. `filter` gives a channel's weights and the value
/// to start from, and `step` takes that value, an element and its weight to the next value.
fn slide<'a>(
    cpu: Cpu,
    window: &Window,
    x: &[f32],
    padding: f32,
    filter: impl Fn(usize) -> (&'a [f32], f32) + Sync,
    step: impl Fn(f32, f32, f32) -> f32 + Sync,
) -> Vec<f32> {
    /// The results that are kept in registers.
    const SPAN: usize = 64;
    let Window { down, across, pitch, .. } = *window;
    let (before, after) = (down.input * across.input, down.output * across.output);
    let mut y = vec![0.0; x.len() / before * after];
    let (count, cost) = (CHUNK.div_ceil(before), y.len() * (32 + 4 * window.taps.len()));
    let jobs = x.chunks(count * before).zip(y.chunks_mut(count * after)).enumerate();
    share(jobs, cost, |(job, (x, y))| {
        let mut planes = vec![padding; window.size + SPAN];
        let mut spans = vec![[0.0; SPAN]; window.run().div_ceil(SPAN)];
        for (at, (x, y)) in x.chunks(before).zip(y.chunks_mut(after)).enumerate() {
            window.lay_out(x, &mut planes);
            let (weights, start) = filter(job * count + at);
            vectorized(
                cpu,
                #[inline(always)]
                || {
                    for (at, span) in spans.iter_mut().enumerate() {
                        let mut values = [start; SPAN];
                        for (tap, &weight) in window.taps.iter().zip(weights) {
                            let run = &planes[tap + at * SPAN..][..SPAN];
                            for lane in 0..SPAN {
                                values[lane] = step(values[lane], run[lane], weight);
                            }
                        }
                        *span = values;
                    }
                },
            );
            for (at, row) in y.chunks_mut(across.output).enumerate() {
                row.copy_from_slice(&spans.as_flattened()[at * pitch..][..across.output]);
            }
        }
    });
    y
}
