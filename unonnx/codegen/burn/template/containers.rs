
/// In a file, a sequence's tensors are `NAME[0]`, `NAME[1]` and so on. An empty optional is left out.
impl Inputs<'_> {
    pub fn has(&self, name: &str) -> bool {
        self.file.tensor(name).is_ok()
    }

    pub fn read_list<const D: usize, K: Basic>(
        &self,
        name: &str,
        dtype: Dtype,
        rank: usize,
    ) -> Result<Vec<Tensor<D, K>>> {
        let names = (0..).map(|at| format!("{name}[{at}]")).take_while(|name| self.has(name));
        names.map(|name| self.read(&name, dtype, rank)).collect()
    }
}

#[allow(dead_code)]
fn output_list<const D: usize, K: Basic>(
    name: &str,
    tensors: Vec<Tensor<D, K>>,
    dtype: Dtype,
    rank: usize,
) -> Vec<Output> {
    let numbered = tensors.into_iter().enumerate();
    numbered.map(|(at, x)| output(format!("{name}[{at}]").leak(), x, dtype, rank)).collect()
}
