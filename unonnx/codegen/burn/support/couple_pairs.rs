/// Each class's probability, from the chances `wins[.., i, j]` that class i beats class j.
///
/// It minimises p Q p by the method of Wu, Lin and Weng, and stops where libsvm does.
fn couple_pairs(wins: Tensor<3>) -> Tensor<2> {
    let ([rows, count, _], device, dtype) = (wins.dims(), wins.device(), wins.dtype());
    let mut p = Tensor::<3>::full([rows, 1, count], 1.0 / count as f64, (&device, dtype));
    if rows == 0 {
        return p.squeeze_dim(1);
    }
    let classes = Tensor::<2>::eye(count, &device).cast(dtype).unsqueeze::<3>();
    let diagonal = wins.clone().square().sum_dim(1);
    let q = classes.clone() * diagonal.clone() - wins.clone() * wins.transpose();
    for _ in 0..100 {
        let mut qp = p.clone().matmul(q.clone());
        let errors = (qp.clone() - (p.clone() * qp.clone()).sum_dim(2)).abs();
        let is_open = errors.max_dim(2).greater_equal_elem(0.005 / count as f64);
        if !is_open.clone().any().into_scalar::<bool>() {
            break;
        }
        for i in 0..count {
            let gap = (p.clone() * qp.clone()).sum_dim(2) - qp.clone().narrow(2, i, 1);
            let step = gap / diagonal.clone().narrow(2, i, 1);
            let step = step.mask_fill(is_open.clone().bool_not(), 0);
            p = (p + step.clone() * classes.clone().narrow(1, i, 1)) / (step.clone() + 1);
            qp = (qp + step.clone() * q.clone().narrow(1, i, 1)) / (step + 1);
        }
    }
    p.squeeze_dim(1)
}
