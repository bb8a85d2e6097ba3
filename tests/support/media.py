"""Images and files for tests."""

import base64
import random
import struct
import zlib

PDF = b"%PDF-1.4\n1 0 obj\n<<>>\nendobj\n%%EOF\n"


def png(side=8, seed=0):
    """Return a PNG of about 3 * side * side bytes. It is noise, so that no store can compress it."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    chance = random.Random(seed)
    rows = b"".join(b"\0" + chance.randbytes(3 * side) for _ in range(side))
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(rows, 0))
        + chunk(b"IEND", b"")
    )


def data_url(data, media_type="image/png"):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def text_part(text):
    return {"type": "input_text", "text": text}


def image_part(data, media_type="image/png", **more):
    return {"type": "input_image", "image_url": data_url(data, media_type), **more}


def file_part(data=PDF, filename="report.pdf", media_type="application/pdf"):
    return {"type": "input_file", "file_data": data_url(data, media_type), "filename": filename}
