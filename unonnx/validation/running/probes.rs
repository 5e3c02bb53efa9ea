// Appended to a copy of a bundle's library. The journal's format is in layers/journal.py.
mod unonnx_probes {
    use std::fs::File;
    use std::io::Write;
    use std::path::PathBuf;
    use std::sync::{LazyLock, Mutex};

    use burn::tensor::kind::Basic;
    use burn::tensor::{BoolStore, DType, Tensor, TensorData};

    struct Journal {
        events: File,
        values: File,
    }

    static JOURNAL: LazyLock<Mutex<Journal>> = LazyLock::new(|| {
        let folder = PathBuf::from(std::env::var_os("UNONNX_JOURNAL").expect("no journal is set"));
        let create = |name| File::create(folder.join(name)).expect("the journal can't be made");
        Mutex::new(Journal { events: create("events"), values: create("values") })
    });

    fn write(event: String, bytes: &[u8]) {
        let mut journal = JOURNAL.lock().unwrap();
        journal.values.write_all(bytes).expect("the journal can't be written");
        journal.events.write_all((event + "\n").as_bytes()).expect("the journal can't be written");
    }

    pub fn enter(mark: usize) -> usize {
        write(format!("enter {mark}"), &[]);
        mark
    }

    pub fn leave<T: Record>(mark: usize, result: T) -> T {
        result.record();
        write(format!("leave {mark}"), &[]);
        result
    }

    fn write_tensor(data: TensorData, dtype: DType, shape: &[usize]) {
        let (data, name) = match dtype {
            DType::Bool(_) => (data.convert_dtype(DType::Bool(BoolStore::Native)), "BOOL".into()),
            other => (data, format!("{other:?}")),
        };
        let sizes: String = shape.iter().map(|size| format!(" {size}")).collect();
        write(format!("tensor {name} {}{sizes}", data.as_bytes().len()), data.as_bytes());
    }

    pub trait Record {
        fn record(&self) {
            write("other".into(), &[]);
        }
    }

    impl<const D: usize, K: Basic> Record for Tensor<D, K> {
        fn record(&self) {
            write_tensor(self.to_data(), self.dtype(), &self.dims());
        }
    }

    impl Record for usize {}
    impl Record for i64 {}
    impl Record for bool {}
    impl<T> Record for Vec<T> {}
    impl<T> Record for Option<T> {}

    impl<T: Record> Record for &T {
        fn record(&self) {
            T::record(self);
        }
    }

    impl<T: Record, const N: usize> Record for [T; N] {
        fn record(&self) {
            self.iter().for_each(T::record);
        }
    }

    macro_rules! tuples {
        () => {};
        ($first:ident $($rest:ident)*) => {
            impl<$first: Record, $($rest: Record),*> Record for ($first, $($rest),*) {
                #[allow(non_snake_case)]
                fn record(&self) {
                    let ($first, $($rest),*) = self;
                    $first.record();
                    $($rest.record();)*
                }
            }
            tuples!($($rest)*);
        };
    }
    tuples!(A B C D E F G H I J K L);
}
