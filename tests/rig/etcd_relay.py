"""Stands between a node and etcd, and says "watch" for each watch that passes.

usage: etcd_relay.py HOST:PORT ETCD_HOST:PORT CERTIFICATES

After SIGUSR1, the watches that are open bring no more news, as on a member that is cut off. All else works.
"""

import asyncio
import signal
import ssl
import sys


def context_for(purpose, certificates):
    context = ssl.create_default_context(purpose, cafile=f"{certificates}/authority.pem")
    context.load_cert_chain(f"{certificates}/certificate.pem", f"{certificates}/key.pem")
    return context


async def main(own, etcd, certificates):
    watches, silenced = set(), set()

    async def pump(source, target, connection):
        try:
            while data := await source.read(65536):
                if b"/v3/watch" in data:
                    watches.add(connection)
                    print("watch", flush=True)
                if connection not in silenced:
                    target.write(data)
        except OSError:
            pass  # Either side may hang up.
        target.close()

    async def serve(from_node, to_node):
        from_etcd, to_etcd = await asyncio.open_connection(
            *etcd.split(":"), ssl=context_for(ssl.Purpose.SERVER_AUTH, certificates)
        )
        await asyncio.gather(pump(from_node, to_etcd, to_node), pump(from_etcd, to_node, to_node))

    def silence():
        silenced.update(watches)
        print("silenced", flush=True)

    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, silence)
    server = await asyncio.start_server(serve, *own.split(":"), ssl=context_for(ssl.Purpose.CLIENT_AUTH, certificates))
    print("ready", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
