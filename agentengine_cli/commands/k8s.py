"""`agentengine k8s`. The manifests are made in `agentengine_cli.k8s`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from agentengine_cli.k8s.choices import AllowList, WorkloadIdentity

k8s = typer.Typer(help="Deploy an app on Kubernetes.", no_args_is_help=True)


@k8s.command()
def render(
    image: Annotated[str, Option(help="The image that the app's Dockerfile built.")],
    directory: Annotated[Path, Option("--dir", help="The app's folder, which holds agent.yaml.")] = Path(),
    namespace: Annotated[str, Option(help="The engine's namespace, where the app runs too.")] = "agentengine",
    allow_list: Annotated[
        AllowList | None,
        Option(help="How to open the hosts under `egress`: by name with Cilium, or their ports to any host."),
    ] = None,
    private_cidr: Annotated[
        list[str] | None,
        Option(
            metavar="CIDR",
            help="Public addresses of the cluster or the store, to keep closed. May be repeated.",
        ),
    ] = None,
    dns_cidr: Annotated[
        list[str] | None,
        Option(
            metavar="CIDR", help="The cluster's DNS address, in place of the usual ranges. May be repeated."
        ),
    ] = None,
    workload_identity: Annotated[
        WorkloadIdentity | None, Option(help="Let tool pods get their cloud credentials from the node.")
    ] = None,
    collector: Annotated[
        str | None, Option(metavar="URL", help="An OTLP collector, as http://SERVICE.NAMESPACE.svc:PORT.")
    ] = None,
    tls: Annotated[bool, Option("--tls", help="Use TLS for all calls. The engine must use it too.")] = False,
) -> None:
    """Print the manifests of the app's runtimes and tool pods."""
    from agentengine_cli.k8s.render import render_command

    render_command(
        directory,
        image=image,
        namespace=namespace,
        allow_list=allow_list,
        private_cidrs=private_cidr or [],
        dns_cidrs=dns_cidr or [],
        workload_identity=workload_identity,
        collector=collector,
        tls=tls,
    )
