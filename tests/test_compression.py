import tracemalloc

from eventcloud.compression import compress, decompress


def test_a_frame_takes_no_more_memory_than_its_length():
    data = b"quad " * 200_000
    tracemalloc.start()
    frame = compress(data)
    held_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert decompress(frame) == data
    assert held_bytes < len(data) / 100
