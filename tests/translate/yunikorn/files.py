"""Short ways to write a queues.yaml."""

import textwrap

from sluice.translate.yunikorn import validation


def queues_file(*queues, rules="", root="submitacl: '*'", more=""):
    """Each queue is in YAML's flow style. The first is on line 7."""
    head = f"""\
        partitions:
          - name: default
            placementrules: [{rules}]
            queues:
              - {{name: root, {root},
                 queues: [
        """
    body = "".join(f"          {{{queue}}},\n" for queue in queues)
    return f"{textwrap.dedent(head)}{body}        ]}}\n    {more}\n"


def tree(*queues, **options):
    return validation.load(queues_file(*queues, **options))[0]
