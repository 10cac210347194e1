import numpy


def test_solves_equations():
    # This loads the wheel's own BLAS and Fortran libraries.
    solution = numpy.linalg.solve([[3, 1], [1, 2]], [9, 8])
    numpy.testing.assert_allclose(solution, [2, 3])


def test_saves_and_loads(tmp_path):
    spectrum = numpy.fft.fft(numpy.random.default_rng(1).random(8))
    numpy.save(tmp_path / "spectrum.npy", spectrum)
    assert (numpy.load(tmp_path / "spectrum.npy") == spectrum).all()
