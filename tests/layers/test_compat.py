import subprocess
import sys
import textwrap


def run(program, before=""):
    """The alias cannot be undone, so each test has a process of its own."""
    source = f"import hybrid.compat, pytest\n{before}\nhybrid.compat.install()\n{textwrap.dedent(program)}"
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=False).stderr


def test_mxnet_is_made_of_our_objects():
    assert not run("""
        hybrid.compat.install()
        import mxnet as mx, mxnet.ndarray as F
        from mxnet import nd, MXNetError
        from mxnet.gluon.block import HybridBlock
        from mxnet.gluon.contrib.nn.basic_layers import Identity
        from mxnet.gluon.model_zoo.vision.alexnet import AlexNet
        assert F is nd is hybrid.nd and mx.gluon is hybrid.gluon and MXNetError is hybrid.MXNetError
        assert HybridBlock is hybrid.gluon.HybridBlock and Identity is hybrid.gluon.contrib.nn.Identity
        assert isinstance(mx.gluon.model_zoo.vision.alexnet(), AlexNet)
        assert mx.__version__ == "1.9.1" != hybrid.__version__
        assert mx.gluon.__spec__.name == "hybrid.gluon"
    """)


def test_a_name_that_we_lack_says_so():
    assert not run("""
        import mxnet as mx
        for statement in "mx.nonesuch", "from mxnet import nonesuch", "import mxnet.gluon.nonesuch":
            with pytest.raises((AttributeError, ImportError), match="provided by hybrid .* does not have it"):
                exec(statement)
        with pytest.raises((AttributeError, ImportError), match="hybrid.gluon.nn"):
            from mxnet.gluon.nn import Nonesuch
        assert not hasattr(mx, "nonesuch")
    """)


def test_workers_have_the_alias():
    assert not run("""
        def double(x):
            from mxnet import nd
            return nd.array([2 * x])
        data = hybrid.gluon.data
        loader = data.DataLoader(data.SimpleDataset([1, 2]).transform(double), batch_size=2, num_workers=1)
        assert [batch.asnumpy().tolist() for batch in loader] == [[[2], [4]]]
    """)


def test_the_numpy_names_of_mxnets_day_work():
    assert not run("""
        import numpy as np
        assert np.array([1.5]).astype(np.int).tolist() == [1] and np.zeros(1, np.float).dtype == np.float64
    """)


def test_a_late_install_is_refused():
    assert "mxnet is already imported" in run("", before="import sys; sys.modules['mxnet'] = sys")


def test_what_gluoncv_leans_on():
    assert not run("""
        import mxnet as mx
        with pytest.raises(ValueError, match="weight cannot be moved"):
            mx.gluon.Parameter("weight", shape=(2,)).reset_ctx(mx.cpu())
        assert mx.img is mx.image and not mx.is_np_array()
    """)
