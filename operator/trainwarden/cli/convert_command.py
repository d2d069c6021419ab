"""`kubectl trainwarden convert`: reads the files, and prints the TrainingJobs and what was left behind."""

from typing import TYPE_CHECKING, BinaryIO

import click

if TYPE_CHECKING:
    from trainwarden.cli.convert.conversion import Conversion


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.File("rb"))
@click.option("--image", metavar="IMAGE", help="Use this image instead of the manifest's.")
def convert(files: tuple[BinaryIO, ...], image: str | None) -> None:
    """Turn a PyTorchJob, TFJob, TrainJob or Job into a TrainingJob.

    Reads YAML or JSON, from standard input if FILE is -, and needs no cluster. Prints the TrainingJobs, and
    lists on standard error every field that was not carried over. Give a TrainJob's runtime as well.
    Exits with code 1 if a job could not be converted.
    """
    from trainwarden.cli.convert.conversion import KINDS, convert_objects
    from trainwarden.cli.convert.fields import ConversionError
    from trainwarden.cli.convert.reading import MAX_BYTES, read_objects
    from trainwarden.cli.manifest_yaml import as_yaml

    names, objects = [], []
    for file in files:
        name = getattr(file, "name", "<stdin>")
        try:
            found = read_objects(file.read(MAX_BYTES + 1))
        except ConversionError as error:
            raise click.ClickException(_one_line(f"{name}: {error}")) from None
        names += [name] * len(found)
        objects += found
    results = [
        (name, each) for name, each in zip(names, convert_objects(objects, image), strict=True) if each
    ]
    jobs = [each.job for _, each in results if each.job]
    if jobs:
        click.echo(as_yaml(jobs), nl=False)
    for name, conversion in results:
        for line in _describe(name, conversion):
            click.echo(_one_line(line), err=True)
    if any(each.error for _, each in results):
        raise click.exceptions.Exit(1)
    if not jobs:
        raise click.ClickException(f"the input has no {KINDS}")


def _describe(file: str, conversion: "Conversion") -> list[str]:
    from trainwarden.cli.convert.fields import Outcome

    subject = f"{file}: {conversion.subject}"
    if conversion.error:
        return [f"Error: {subject}: {conversion.error}"]
    if not conversion.job:
        return [f"{subject}: skipped, as this kind is not converted"]
    lines = [f"{subject}: converted"]
    for outcome in Outcome:
        if notes := [note for note in conversion.notes if note.outcome is outcome]:
            lines.append(f"  {outcome.value}:")
            lines += [
                f"    {note.path}: {note.reason}" if note.reason else f"    {note.path}" for note in notes
            ]
    return lines


def _one_line(text: str) -> str:
    from trainwarden.api.base import printable

    return printable(text).replace("\n", " ")
