/// Rows of (batch, class, box) for the best boxes of each class that no better one overlaps.
fn non_max_suppression(
    boxes: Tensor<3>,
    scores: Tensor<3>,
    limit: usize,
    iou_threshold: f64,
    score_threshold: Option<f64>,
) -> Tensor<2, Int> {
    let [batches, classes, count] = scores.dims();
    let device = boxes.device();
    let boxes: Vec<f32> = boxes.into_data().iter().collect();
    let scores: Vec<f32> = scores.into_data().iter().collect();
    let span = |index: usize, axis: usize| {
        let (a, b) = (boxes[4 * index + axis], boxes[4 * index + axis + 2]);
        (a.min(b), a.max(b))
    };
    let shared_area = |a: usize, b: usize| {
        let side = |axis| {
            let (first, second) = (span(a, axis), span(b, axis));
            (first.1.min(second.1) - first.0.max(second.0)).max(0.0)
        };
        side(0) * side(1)
    };
    let overlaps = |a: usize, b: usize| {
        let shared = shared_area(a, b);
        shared / (shared_area(a, a) + shared_area(b, b) - shared) > iou_threshold as f32
    };
    let mut selected = Vec::new();
    for row in 0..batches * classes {
        let (batch, scores) = (row / classes, &scores[row * count..][..count]);
        let passes = |&index: &usize| score_threshold.is_none_or(|t| scores[index] > t as f32);
        let mut order: Vec<usize> = (0..count).filter(passes).collect();
        order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let mut kept = Vec::new();
        for index in order {
            let candidate = batch * count + index;
            if kept.len() < limit && !kept.iter().any(|&better| overlaps(better, candidate)) {
                kept.push(candidate);
                selected.extend([batch, row % classes, index].map(|number| number as i64));
            }
        }
    }
    let shape = [selected.len() / 3, 3];
    Tensor::from_data(TensorData::new(selected, shape), (&device, DType::I64))
}
