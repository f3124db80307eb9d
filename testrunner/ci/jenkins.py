"""A scripted Jenkins pipeline for each job, and for each interval of a periodic one."""

from collections.abc import Iterator, Sequence

from testrunner.ci.containers import docker_options, group_options
from testrunner.ci.jobs import Scheduled, each_file
from testrunner.ci.steps import HEADER, Steps

DIRECTORY = "ci/jenkins"
PATTERN = "*.Jenkinsfile"

_PIPELINE = """// {header}
{properties}
def inCheckout(String label, Closure body) {{
    node(label) {{
        checkout scm
        withEnv(['WORK=testrunner-ci'{home}]) {{
            {container} {{
                sh 'rm -rf "$WORK/shards" "$WORK/merged"'
                body()
            }}
        }}
    }}
}}

def shell(String commands) {{
    {shell}
}}

int count = 0
stage('plan') {{
    inCheckout({helper}) {{
        shell({plan})
        count = readFile('testrunner-ci/count').trim().toInteger()
        stash name: 'plan', includes: '{planned}'
    }}
}}

def shards = [:]
for (int index = 1; index <= count; index++) {{
    def shard = index
    shards["shard ${{shard}}".toString()] = {{
        inCheckout({label}) {{
            unstash 'plan'
            try {{
                withEnv(["SHARD=${{shard}}", "SHARDS=${{count}}"]) {{
                    {test}
                }}
            }} finally {{
                stash name: "shard-${{shard}}", allowEmpty: true,
                    includes: 'testrunner-ci/shards/**'
            }}
        }}
    }}
}}
stage('test') {{
    catchError {{
        parallel shards
    }}
}}

stage('merge') {{
    inCheckout({helper}) {{
        for (int index = 1; index <= count; index++) {{
            catchError {{
                unstash "shard-${{index}}"
            }}
        }}
        try {{
            shell({merge})
        }} finally {{
            junit testResults: 'testrunner-ci/merged/junit.xml', allowEmptyResults: true
            archiveArtifacts artifacts: 'testrunner-ci/merged/**,testrunner-ci/shards/**'
        }}
    }}
}}
"""
_WITH_A_QUEUE = """withCredentials([string(credentialsId: '{variable}', variable: '{variable}')]) {{
        withEnv(["BUILD=${{env.BUILD_TAG}}/{name}"]) {{
            {shell}
        }}
    }}"""
_WITH_A_LIMIT = """timeout(time: {minutes}, unit: 'MINUTES') {{
                        withEnv(['ENDS_AT=' + {ends_at}]) {{
                            {test}
                        }}
                    }}"""


def files(jobs: Sequence[Scheduled], steps: Steps) -> Iterator[tuple[str, str]]:
    for name, job, cron in each_file(jobs):
        yield f"{DIRECTORY}/{name}.Jenkinsfile", _pipeline(job, steps, cron)


def _pipeline(job: Scheduled, steps: Steps, cron: str) -> str:
    image = job.stated.image
    cards = _groovy(docker_options(job.job.device))
    label = _groovy(" && ".join(job.stated.runner or steps.ci.runner))
    if groups := group_options(job.job.device):
        cards += f" + ' ' + sh(script: {_groovy(groups)}, returnStdout: true).trim()"
    inside = f"docker.image({_groovy(image)}).inside(label == {label} ? {cards} : '')"
    install = _groovy(f"{steps.install}\n")
    shell = f"sh {install} + commands"
    planned = "testrunner-ci/plan.json"
    if queue := steps.queue(job):
        shell = _WITH_A_QUEUE.format(name=job.name, variable=queue, shell=shell)
        planned += ",testrunner-ci/times.json"
    test = f"shell({_groovy(steps.shard(job))})"
    if minutes := steps.minutes(job):
        ends_at = f"sh(script: {_groovy(f'echo {steps.ends_at(job)}')}, returnStdout: true).trim()"
        test = _WITH_A_LIMIT.format(minutes=minutes, ends_at=ends_at, test=test)
    return _PIPELINE.format(
        # A container runs as the agent's user, who has no home in the image to install into.
        home=", 'HOME=' + pwd(tmp: true)" if image else "",
        header=HEADER,
        properties=f"properties([pipelineTriggers([cron('{cron}')])])\n" if cron else "",
        container=inside if image else "dir('.')",
        shell=shell,
        planned=planned,
        helper=_groovy(" && ".join(steps.ci.runner)),
        label=label,
        plan=_groovy(f'{steps.plan(job)}{steps.count} > "$WORK/count"'),
        test=test,
        merge=_groovy(steps.merge_and_report(job)),
    )


def _groovy(text: str) -> str:
    """Quotes text for Groovy, which interpolates nothing between single quotes."""
    escaped = text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n").replace("\r", "")
    return f"'{escaped}'"
