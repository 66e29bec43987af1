"""Sends a SYN and a datagram to each ADDRESS:PORT as raw frames, from several made-up sources."""

import socket
import struct
import sys


def checksum(data: bytes) -> bytes:
    total: int = sum(struct.unpack(f"!{len(data) // 2}H", data))
    while total >> 16:
        total = (total & 0xFFFF) + (total >> 16)
    return struct.pack("!H", total ^ 0xFFFF)


def packet(source: str, target: str, protocol: int, body: bytes, checksum_at: int) -> bytes:
    addresses: bytes = socket.inet_aton(source) + socket.inet_aton(target)
    pseudo_header: bytes = addresses + struct.pack("!HH", protocol, len(body))
    body = body[:checksum_at] + checksum(pseudo_header + body) + body[checksum_at + 2 :]
    start: bytes = struct.pack("!BBHIBB", 0x45, 0, 20 + len(body), 0, 64, protocol)
    return start + checksum(start + addresses) + addresses + body


def main(card: str, router_mac: str, targets: list[str]) -> None:
    link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    link.bind((card, 0))
    sent: int = 0
    for target in targets:
        address, port = target.split(":")
        syn: bytes = struct.pack("!HHIIBBHHH", 40000, int(port), 1, 0, 0x50, 0x02, 65535, 0, 0)
        datagram: bytes = struct.pack("!HHHH", 40000, int(port), 12, 0) + b"leak"
        for source in ("192.168.5.15", "192.168.5.2", "192.168.5.99", "127.0.0.1"):
            for to_mac in (bytes.fromhex(router_mac.replace(":", "")), b"\xff" * 6):
                header: bytes = to_mac + link.getsockname()[4] + b"\x08\x00"
                link.send(header + packet(source, address, socket.IPPROTO_TCP, syn, 16))
                link.send(header + packet(source, address, socket.IPPROTO_UDP, datagram, 6))
                sent += 2
    print("sent", sent)


main(sys.argv[1], sys.argv[2], sys.argv[3:])
