# The least that is a coding agent: it runs each command that its model asks for.
# It is in Perl because every template has that, for git.
use strict;
use warnings;
use JSON::PP;

$| = 1;
my @messages = ({ role => 'user', content => $ARGV[0] });
for (1 .. 10) {
    my $request = encode_json({ model => 'claude-sonnet-4-6', max_tokens => 999, messages => \@messages });
    open my $curl, '-|', qw(curl -sSf https://api.anthropic.com/v1/messages),
        -H => "x-api-key: $ENV{ANTHROPIC_API_KEY}", -d => $request or die $!;
    my $reply = decode_json(join '', <$curl>)->{content};
    print "\e[35m*\e[m $_->{text}\n" for grep { $_->{text} } @$reply;
    my ($tool) = grep { $_->{input} } @$reply or last;

    print "  \e[2m\$ $tool->{input}{command}\e[m\n";
    open my $shell, '-|', qw(sh -c), $tool->{input}{command} or die $!;
    my $output = join '', <$shell>;
    close $shell;
    print $output =~ s/^/  /gmr if $output;
    my $result = { type => 'tool_result', tool_use_id => $tool->{id}, content => $output || '(no output)' };
    push @messages, { role => 'assistant', content => $reply }, { role => 'user', content => [$result] };
}
